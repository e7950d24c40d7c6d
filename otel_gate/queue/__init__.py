"""The judge's queue and budget ledger: SQLite and Redis behind one interface."""

from typing import TYPE_CHECKING

from otel_gate.errors import GateError, SettingsError

if TYPE_CHECKING:
    from otel_gate.queue.base import Queue
    from otel_gate.settings import Settings


class QueueError(GateError):
    """The queue cannot be used just now. The message names the cause, and holds no credentials."""


class QueueSettingError(QueueError, SettingsError):
    """The queue cannot be opened as it is named, so waiting will not help."""


def open_queue(settings: "Settings", *, create: bool = True) -> "Queue":
    """Open `settings.queue`. The result may be shared by threads."""
    if settings.queue is None:
        raise QueueSettingError("the queue setting is none; name an SQLite file or a redis:// URL")
    scheme, is_url, _ = settings.queue.partition("://")
    if not is_url:
        from otel_gate.queue.sqlite import SqliteQueue

        return SqliteQueue(settings, create)
    if scheme not in ("redis", "rediss"):
        raise QueueSettingError("the queue must be a file's path, or a URL that starts with redis:// or rediss://")
    try:
        from otel_gate.queue.redis import RedisQueue
    except ModuleNotFoundError as error:
        raise QueueSettingError("a Redis queue needs the redis extra: pip install 'otel-gate[redis]'") from error
    return RedisQueue(settings, create)
