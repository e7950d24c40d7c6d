"""Upgrading an SQLite file in place.

One short transaction sets the old tables aside and makes the new ones, which take new steps at once. Then each of
many short transactions copies a part and notes how far that has got, so that any process can go on from there.
"""

import logging
from collections.abc import Callable

import msgspec

from otel_gate.store.database import T, Transaction, as_json
from otel_gate.store.importing import ROWS_A_PART, Import, Progress, one_part_of
from otel_gate.store.migrations import FORMAT
from otel_gate.store.older import format_1, format_2

SOURCES: dict[int, type[format_1.SqliteFormat1 | format_2.SqliteFormat2]] = {
    1: format_1.SqliteFormat1,
    2: format_2.SqliteFormat2,
}

_PREFIX = "older_"
# Each format's tables. Of those that can be large, a column to delete by, and what deleting a row costs, in bytes.
_TABLES: dict[int, dict[str, tuple[str, str] | None]] = {
    1: {"jobs": ("id", "length(job) + 2000"), "charges": ("key", "0"), "marks": ("at", "0")}
    | dict.fromkeys(("states", "totals", "counts")),
    2: {"records": ("rowid", "length(value) + 500"), "entries": ("member", "0"), "counters": ("family", "0")},
}

log = logging.getLogger(__name__)


class Upgrade:
    def __init__(self, name: str) -> None:
        self._name = name
        self._has_said = False

    @staticmethod
    def begin(tx: Transaction, version: int) -> None:
        for trigger in tx.column("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
            tx.run(f"DROP TRIGGER {trigger}")
        for table in _TABLES[version]:
            tx.run(f"ALTER TABLE {table} RENAME TO {_PREFIX}{table}")
        tx.run("CREATE TABLE upgrade (format INTEGER NOT NULL, progress TEXT)")  # NULL once all has been copied
        tx.run("INSERT INTO upgrade VALUES (:format, '{}')", format=version)

    @staticmethod
    def is_under_way(tx: Transaction) -> bool:
        return bool(tx.rows("SELECT 1 FROM sqlite_master WHERE name = 'upgrade'"))

    def advance(self, tx: Transaction) -> None:
        if not self.is_under_way(tx):
            return
        version, progress = tx.row("SELECT format, progress FROM upgrade")
        if not self._has_said:
            self._has_said = True
            log.warning("upgrading the queue %s to format %d; it is safe to interrupt this", self._name, FORMAT)
        if progress is None:
            self._delete_some(tx, version)
            return
        copying = self._import(tx, version, _PREFIX, msgspec.json.decode(progress, type=Progress))
        copying.read_part()(tx)
        tx.run("UPDATE upgrade SET progress = :next", next=None if copying.is_done else as_json(copying.progress))

    def copy(self, old: Transaction, new: Transaction) -> None:
        """For a reader, which must leave the file to any older release that still uses it."""
        [version] = old.row("SELECT * FROM pragma_user_version")
        log.warning("reading a copy of %s, which has format %d until something writes to it", self._name, version)
        copying = self._import(old, version, "", Progress(Import.AFTER_COUNTED_STEPS))
        while not copying.is_done:
            copying.read_part()(new)

    def _import(self, old: Transaction, version: int, prefix: str, progress: Progress) -> Import:
        def read(work: Callable[[Transaction], T]) -> T:
            return work(old)

        return Import(SOURCES[version](self._name, read, prefix), progress, is_repeatable=False)

    def _delete_some(self, tx: Transaction, version: int) -> None:
        """Dropping a large table at once would hold the lock for seconds."""
        for table, columns in _TABLES[version].items():
            if columns and (
                rows := tx.rows(f"SELECT {', '.join(columns)} FROM {_PREFIX}{table} ORDER BY 1 LIMIT {ROWS_A_PART}")
            ):
                last = one_part_of(rows, lambda row: row[1] // 4)[-1][0]
                tx.run(f"DELETE FROM {_PREFIX}{table} WHERE {columns[0]} <= :last", last=last)
                return
        for table in (*(_PREFIX + name for name in _TABLES[version]), "upgrade"):
            tx.run(f"DROP TABLE {table}")
        log.info("the queue %s has been upgraded", self._name)
