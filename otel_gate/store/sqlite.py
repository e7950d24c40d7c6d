"""The store in one SQLite file, shared by the processes of one machine. Writers take turns, so locks are implicit.

Python lets go of the GIL for each row that it reads or writes, and a busy host then keeps it for milliseconds. So
rows go in many to a statement, and come out together as one JSON value.
"""

import re
import sqlite3
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import platformdirs

from otel_gate.store import QueueSettingError, migrations
from otel_gate.store.database import Access, Database, Row, T, Transaction, as_json, whole_characters
from otel_gate.store.older.upgrade import Upgrade
from otel_gate.store.sqlite_file import QueueFile

TYPES = {"serial": "INTEGER", "integer": "INTEGER", "without_rowid": "WITHOUT ROWID"}
ROWS_A_STATEMENT = 256

_as_one_row: dict[str, str] = {}  # by query


class SqliteDatabase(Database):
    def __init__(self, location: str, access: Access) -> None:
        path = path_of(location)
        self.name = str(path)
        self._file = QueueFile(path.resolve(), access, set_up)
        self._upgrade, self._is_upgraded = Upgrade(self.name), False
        if self._file.is_older:
            self._file.use_copy(lambda old, new: self._upgrade.copy(SqliteTransaction(old), SqliteTransaction(new)))

    def write(self, work: Callable[[Transaction], T]) -> T:
        return self._file.run(lambda db: work(SqliteTransaction(db)), writes=True)

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self._file.run(lambda db: work(SqliteTransaction(db)), writes=False)

    def erase_deleted(self, thoroughly: bool) -> None:
        self._file.erase_deleted(thoroughly)

    def close(self) -> None:
        self._file.close()

    def upgrade_some(self) -> bool:
        self._is_upgraded = self._is_upgraded or not self.read(Upgrade.is_under_way)
        if self._is_upgraded:
            return False
        started = time.monotonic()
        self.write(self._upgrade.advance)
        time.sleep(min(0.05, (time.monotonic() - started) / 5))  # for a fork, and for other writers
        return True

    def take_deleted_jobs(self) -> int:
        deleted, self._file.jobs_deleted = self._file.jobs_deleted, 0
        return deleted


class SqliteTransaction(Transaction):
    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(time.time())
        self._db = db

    def rows(self, query: str, **parameters: Any) -> list[Any]:
        query, values = self._prepared(query, parameters)
        if query not in _as_one_row:
            count = len(self._db.execute(f"SELECT * FROM ({query}) LIMIT 0", values).description)
            _as_one_row[query] = _gathered(query, count)
        try:
            rows: list[Any] = msgspec.json.decode(self._db.execute(_as_one_row[query], values).fetchone()[0])
        except ValueError as error:
            raise sqlite3.DataError("a row holds text that is not UTF-8") from error
        return rows

    def run(self, statement: str, **parameters: Any) -> None:
        self._db.execute(*self._prepared(statement, parameters))

    def lock(self, name: str) -> None:
        pass

    def lock_conversations(self, keys: Collection[str]) -> None:
        pass

    def new_ids(self, table: str, count: int) -> Iterable[int]:
        [last] = self._db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()
        return range(last + 1, last + 1 + count)

    def _run_on(self, statement: str, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        most = min(ROWS_A_STATEMENT, self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // len(columns))
        for start in range(0, len(rows), most):
            some = rows[start : start + most]
            filled, values = _with_values(statement, len(columns), len(some)), list(chain.from_iterable(some))
            try:
                self._db.execute(filled, values)
            except UnicodeEncodeError:
                self._db.execute(filled, list(map(_bound, values)))

    def _prepared(self, query: str, parameters: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        query, names = _translated(query)
        given = self.parameters | parameters
        return query, {name: _bound(given[name]) for name in names}


def path_of(location: str) -> Path:
    try:
        if location == "default":
            return platformdirs.user_state_path("otel-gate", appauthor=False) / "queue.db"
        return Path(location).expanduser()
    except RuntimeError as error:
        message = "this user has no home folder for the queue; set OTEL_GATE_QUEUE to a file that it can write"
        raise QueueSettingError(message) from error


def set_up(db: sqlite3.Connection, version: int) -> None:
    if 0 < version < min(migrations.MIGRATIONS):
        Upgrade.begin(SqliteTransaction(db), version)
    migrations.migrate(SqliteTransaction(db), version, TYPES)


@lru_cache(maxsize=512)
def _translated(query: str) -> tuple[str, set[str]]:
    query = re.sub(r"IN (:\w+)", r"IN (SELECT value FROM json_each(\1))", query)
    return query, set(re.findall(r":(\w+)", query))


def _gathered(query: str, count: int) -> str:
    """JSON would round a number to 15 digits. OFFSET stops SQLite from working out a column again at each mention."""
    names = [f"c{number}" for number in range(count)]
    cells = (f"CASE typeof({c}) WHEN 'real' THEN json(printf('%!.17g', {c})) ELSE {c} END" for c in names)
    return f"""WITH gathered ({", ".join(names)}) AS (SELECT * FROM ({query}) LIMIT -1 OFFSET 0)
        SELECT CAST(json_group_array(json_array({", ".join(cells)})) AS BLOB) FROM gathered"""


@lru_cache(maxsize=128)
def _with_values(statement: str, columns: int, rows: int) -> str:
    return statement.format("VALUES " + ",".join([f"({','.join('?' * columns)})"] * rows))


def _bound(value: Any) -> Any:
    return as_json(value) if isinstance(value, list) else whole_characters(value) if isinstance(value, str) else value
