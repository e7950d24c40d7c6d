"""The queue: conversations, their jobs and results, and the ledger that workers spend from.

queue                                       what the rest of the program opens; each method is one transaction
schema  migrations                          the tables
database  sqlite*  postgres*                connections, and the few things that the two engines do differently
conversations  summary  editor  intake      conversations as rows; changing them; new steps
jobs  labels  deliveries  models            leases and results; labels; answers on their way to tools; learned risk
findings  problems  patterns                what went wrong, in groups, and how each group is recognised
notices                                     whose turn it is to tell of new problems, and at what rate
budget  totals                              money; the sums that outlive the text
retention  limits  erasures                 deleting by age, by size and by person
search  words  reports                      finding and counting
waiting  feedback                           content that waits for its span or its records; hints from outside
importing  older/                           copying another queue in; reading formats 1 and 2
"""

import re
import shlex
from importlib import import_module
from typing import TYPE_CHECKING

from otel_gate.model.errors import GateError, SettingsError
from otel_gate.store.scope import EVERY_SERVICE, Scope

if TYPE_CHECKING:
    from otel_gate.settings import Settings
    from otel_gate.store.database import Access, Database
    from otel_gate.store.queue import Queue


class QueueError(GateError):
    """The queue cannot be used just now. The message names the cause, and holds no credentials."""


class QueueSettingError(QueueError, SettingsError):
    """The queue cannot be opened as it is named, so waiting will not help."""


def open_queue(
    settings: "Settings", access: "Access" = "create", scope: Scope = EVERY_SERVICE, *, wait: bool = True
) -> "Queue":
    """Open `settings.queue`. Threads may share it.

    A file of an older format is upgraded first. A caller that cannot `wait` for that calls `Queue.upgrade_some`.
    """
    from otel_gate.store.queue import Queue

    if settings.queue is None:
        raise QueueSettingError("the queue setting is none; name an SQLite file or a postgresql:// URL")
    queue = Queue(engine_for(settings.queue)(settings.queue, access), settings, scope)
    while wait and queue.upgrade_some():
        pass
    return queue


def engine_for(location: str) -> "type[Database]":
    if is_redis(location):
        raise redis_refusal(location)
    module, name = ("postgres", "PostgresDatabase") if "://" in location else ("sqlite", "SqliteDatabase")
    try:
        engine: type[Database] = getattr(import_module(f"{__name__}.{module}"), name)
    except ImportError as error:
        message = "a PostgreSQL queue needs the postgres extra: pip install 'otel-gate[postgres]'"
        raise QueueSettingError(message) from error
    return engine


def is_redis(location: str | None) -> bool:
    return str(location).startswith(("redis://", "rediss://"))


def redis_refusal(url: str) -> QueueSettingError:
    """A password may stand before the last @, or in the query."""
    address, _, query = re.sub(r"(?s)(?<=://)([^:@/]*(?=:))?.*@", r"\1:PASSWORD@", url).partition("?")
    options = "&".join(each for each in query.split("&") if re.match(r"(db=|ssl_(?!password))", each))
    source = shlex.quote(f"{address}?{options}" if options else address)
    return QueueSettingError(
        f"Redis no longer serves as the queue; copy its data with `otel-gate queue import {source} "
        "--queue postgresql://USER@HOST/DATABASE`, and name that database as the queue"
    )
