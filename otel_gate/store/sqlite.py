"""The store in one SQLite file, shared by the processes of one machine. Writers take turns, so locks are implicit."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import platformdirs

from otel_gate.settings import Settings
from otel_gate.store import QueueSettingError, format_1
from otel_gate.store.backend import Backend, Scored, T, Transaction, encode
from otel_gate.store.indexes import UNJUDGED_STATES
from otel_gate.store.sqlite_file import QueueFile

SCHEMA = [
    "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    # By member first, so that a conversation's entries share a page, and a commit writes few pages.
    "CREATE TABLE entries (name TEXT, member TEXT, score REAL NOT NULL, PRIMARY KEY (member, name)) WITHOUT ROWID",
    "CREATE INDEX by_score ON entries (name, score)",
    "CREATE TABLE counters (family TEXT, name TEXT, value REAL NOT NULL, PRIMARY KEY (family, name)) WITHOUT ROWID",
]
# Each statement lets go of the GIL, and a busy host keeps it for milliseconds, so rows go in many to a statement.
ROWS_A_STATEMENT = 256  # up to three variables each, and SQLite before 3.32 takes 999
_LISTED = "(SELECT value FROM json_each(?))"
_UNJUDGED = ", ".join(f"'state/{state}'" for state in (*UNJUDGED_STATES, "leased"))


class SqliteBackend(Backend):
    def __init__(self, settings: Settings, create: bool) -> None:
        try:
            if settings.queue == "default":
                path = platformdirs.user_state_path("otel-gate", appauthor=False) / "queue.db"
            else:
                path = Path(str(settings.queue)).expanduser()
        except RuntimeError as error:
            message = "this user has no home folder for the queue; set OTEL_GATE_QUEUE to a file that it can write"
            raise QueueSettingError(message) from error
        self.name, self._settings = str(path), settings
        count_unjudged = f"SELECT total(value) FROM counters WHERE name IN ({_UNJUDGED})"
        self._file = QueueFile(path.resolve(), self._set_up, count_unjudged, create)

    def write(self, work: Callable[[Transaction], T]) -> T:
        return self._file.run(lambda db: _apply(db, work))

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self._file.run(lambda db: work(_Transaction(db)), "BEGIN")

    def close(self) -> None:
        self._file.close()

    def release_space(self) -> None:
        self._file.empty_log()

    def take_deleted_jobs(self) -> int:
        deleted, self._file.jobs_deleted = self._file.jobs_deleted, 0
        return deleted

    def _set_up(self, db: Connection, version: int) -> None:
        """Within one transaction, bring a new file (version 0) or an older one to the current format."""
        for statement in SCHEMA:
            db.execute(statement)
        if version == 1:
            for step in format_1.migration(format_1.from_sqlite(db), self._settings):
                _apply(db, step)
            for table in format_1.TABLES:
                db.execute(f"DROP TABLE {table}")


class _Transaction(Transaction):
    def __init__(self, db: Connection) -> None:
        super().__init__(time.time())
        self._db = db

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        found = dict(self._select(f"SELECT key, value FROM records WHERE key IN {_LISTED}", keys))
        return [found.get(key) for key in keys]

    def lock(self, name: str) -> None:
        pass

    def guard(self, index: str) -> None:
        pass

    def members(self, index: str, candidates: Sequence[str]) -> set[str]:
        select = f"SELECT member FROM entries WHERE member IN {_LISTED} AND name = ?"
        return {member for (member,) in self._select(select, candidates, index)}

    def counters(self, groups: Sequence[str]) -> list[dict[str, float]]:
        found: dict[str, dict[str, float]] = {group: {} for group in groups}
        for group, name, value in self._select(f"SELECT * FROM counters WHERE family IN {_LISTED}", groups):
            found[group][name] = value
        return [found[group] for group in groups]

    def _ranges(self, indexes: Sequence[str], limit: int, low: float, high: float) -> list[list[Scored]]:
        select = """SELECT score, member FROM entries INDEXED BY by_score WHERE name = ? AND score BETWEEN ? AND ?
            ORDER BY score, member LIMIT ?"""
        return [self._db.execute(select, (index, low, high, limit)).fetchall() for index in indexes]

    def _select(self, statement: str, listed: Sequence[str], *others: str) -> Iterable[Any]:
        return self._db.execute(statement, (encode(listed).decode(), *others)) if listed else ()


def _apply(db: Connection, work: Callable[[Transaction], T]) -> T:
    result = work(tx := _Transaction(db))
    records, entries = tx.records.items(), tx.entries.items()
    _in_bulk(db, "DELETE FROM records WHERE key IN (VALUES {})", [(key,) for key, value in records if value is None])
    _in_bulk(db, "INSERT OR REPLACE INTO records VALUES {}", [row for row in records if row[1] is not None])
    _in_bulk(
        db,
        "DELETE FROM entries WHERE (name, member) IN (SELECT * FROM (VALUES {}))",
        [entry for entry, score in entries if score is None],
    )
    _in_bulk(
        db,
        "INSERT INTO entries VALUES {} ON CONFLICT (member, name) DO UPDATE SET score = excluded.score"
        " WHERE score != excluded.score",
        [(*entry, score) for entry, score in entries if score is not None],
    )
    _in_bulk(
        db,
        "INSERT INTO counters VALUES {} ON CONFLICT (family, name) DO UPDATE SET value = value + excluded.value",
        [(*counter, amount) for counter, amount in tx.additions.items() if amount],
    )
    _in_bulk(db, "DELETE FROM counters WHERE family IN (VALUES {})", [(group,) for group in tx.cleared])
    _in_bulk(
        db,
        "DELETE FROM counters WHERE (family, name) IN (SELECT * FROM (VALUES {})) AND value = 0",
        [counter for counter, amount in tx.additions.items() if amount < 0],
    )
    return result


def _in_bulk(db: Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), ROWS_A_STATEMENT):
        some = rows[start : start + ROWS_A_STATEMENT]
        values = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
        db.execute(statement.format(values), list(chain.from_iterable(some)))
