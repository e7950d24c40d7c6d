"""The judge's queue and budget ledger: SQLite and Redis behind one interface."""

from typing import TYPE_CHECKING

from otel_gate.model.errors import GateError, SettingsError

if TYPE_CHECKING:
    from otel_gate.settings import Settings
    from otel_gate.store.base import Queue


class QueueError(GateError):
    """The queue cannot be used just now. The message names the cause, and holds no credentials."""


class QueueSettingError(QueueError, SettingsError):
    """The queue cannot be opened as it is named, so waiting will not help."""


def open_queue(settings: "Settings", *, create: bool = True) -> "Queue":
    """Open `settings.queue`. The result may be shared by threads."""
    if settings.queue is None:
        raise QueueSettingError("the queue setting is none; name an SQLite file or a redis:// URL")
    if "://" not in settings.queue:
        from otel_gate.store.sqlite import SqliteQueue

        return SqliteQueue(settings, create)
    try:
        from otel_gate.store.redis import RedisQueue
    except ModuleNotFoundError as error:
        raise QueueSettingError("a Redis queue needs the redis extra: pip install 'otel-gate[redis]'") from error
    return RedisQueue(settings, create)
