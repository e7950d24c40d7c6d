"""The queue: conversations, their jobs and results, and the ledger that workers spend from.

queue.py                                   what the rest of the program calls; each method is one atomic step
intake  leases  limits  ledger  history    the policy, written once
catalog  search                            finding conversations for review
outbox  owed                               results and labels on their way to other tools
shelf  indexes                             conversations as records, and the indexes that follow from them
backend: sqlite, redis                     records, sorted indexes and counters, changed atomically
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from otel_gate.model.errors import GateError, SettingsError

if TYPE_CHECKING:
    from otel_gate.settings import Settings
    from otel_gate.store.queue import Queue


class QueueError(GateError):
    """The queue cannot be used just now. The message names the cause, and holds no credentials."""


class QueueSettingError(QueueError, SettingsError):
    """The queue cannot be opened as it is named, so waiting will not help."""


def open_queue(settings: "Settings", *, create: bool = True, services: Collection[str] | None = None) -> "Queue":
    """Open `settings.queue`, to read and judge these services' conversations or else all. Threads may share it."""
    from otel_gate.store.queue import Queue

    if settings.queue is None:
        raise QueueSettingError("the queue setting is none; name an SQLite file or a redis:// URL")
    if "://" not in settings.queue:
        from otel_gate.store.sqlite import SqliteBackend

        return Queue(SqliteBackend(settings, create), settings, services)
    try:
        from otel_gate.store.redis import RedisBackend
    except ModuleNotFoundError as error:
        raise QueueSettingError("a Redis queue needs the redis extra: pip install 'otel-gate[redis]'") from error
    return Queue(RedisBackend(settings, create), settings, services)
