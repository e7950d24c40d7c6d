"""Upgrading an SQLite file in place.

One short transaction sets the old tables aside and makes the new ones, which take new steps at once. Then each of
many short transactions copies a part and notes how far that has got, so that any process can go on from there.
"""

import logging
from collections.abc import Callable

from otel_gate.store.database import T, Transaction
from otel_gate.store.importing import Import
from otel_gate.store.migrations import FORMAT
from otel_gate.store.older import format_1, format_2

FORMATS = {1: (format_1.SqliteFormat1, format_1.TABLES), 2: (format_2.SqliteFormat2, format_2.TABLES)}
ROWS_DELETED = 2_000  # at a time

_PREFIX = "older_"
_KEYS = {"records": "rowid", "entries": "member", "counters": "family", "jobs": "id", "charges": "key", "marks": "at"}

log = logging.getLogger(__name__)


class Upgrade:
    def __init__(self, name: str) -> None:
        self._name = name
        self._import: Import | None = None
        self._has_said = False

    @staticmethod
    def begin(tx: Transaction, version: int) -> None:
        for trigger in tx.column("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
            tx.run(f"DROP TRIGGER {trigger}")
        for table in FORMATS[version][1]:
            tx.run(f"ALTER TABLE {table} RENAME TO {_PREFIX}{table}")
        tx.run(
            "CREATE TABLE upgrade (format INTEGER NOT NULL, parts_done INTEGER NOT NULL, is_copied BOOLEAN NOT NULL)"
        )
        tx.run("INSERT INTO upgrade VALUES (:format, 0, FALSE)", format=version)

    @staticmethod
    def is_under_way(tx: Transaction) -> bool:
        return bool(tx.rows("SELECT 1 FROM sqlite_master WHERE name = 'upgrade'"))

    def advance(self, tx: Transaction) -> None:
        if not self.is_under_way(tx):
            return
        version, done, is_copied = tx.row("SELECT * FROM upgrade")
        if not self._has_said:
            self._has_said = True
            log.warning("upgrading the queue %s to format %d; it is safe to interrupt this", self._name, FORMAT)
        if is_copied:
            self._delete_some(tx, version)
            return
        self._tx = tx
        self._import = self._import or Import(FORMATS[version][0](self._name, self._read, _PREFIX))
        self._import.parts[done]()(tx)
        is_copied = done + 1 == len(self._import.parts)
        tx.run("UPDATE upgrade SET parts_done = parts_done + 1, is_copied = :is_copied", is_copied=is_copied)

    def copy(self, old: Transaction, new: Transaction) -> None:
        """For a reader, which must leave the file to any older release that still uses it."""
        [version], self._tx = old.row("SELECT * FROM pragma_user_version"), old
        log.warning("reading a copy of %s, which has format %d until something writes to it", self._name, version)
        for part in Import(FORMATS[version][0](self._name, self._read)).parts:
            part()(new)

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return work(self._tx)

    def _delete_some(self, tx: Transaction, version: int) -> None:
        """Dropping a large table at once would hold the lock for seconds."""
        tables = FORMATS[version][1]
        for table, key in ((_PREFIX + name, _KEYS[name]) for name in tables if name in _KEYS):
            if tx.rows(f"SELECT 1 FROM {table} LIMIT 1"):
                tx.run(f"DELETE FROM {table} WHERE {key} IN (SELECT {key} FROM {table} LIMIT {ROWS_DELETED})")
                return
        for table in (*(_PREFIX + name for name in tables), "upgrade"):
            tx.run(f"DROP TABLE {table}")
        tx.run("DELETE FROM imported")
        self._import = None
        log.info("the queue %s has been upgraded", self._name)
