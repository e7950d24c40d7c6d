"""What SQLite and PostgreSQL each provide, so that every query is written once.

Queries name their parameters as `:name`, and `IN :name` takes a list.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, TypeVar

import msgspec

Access = Literal["read", "write", "create"]  # only "create" makes a missing queue, and "read" upgrades none
Row = Sequence[Any]
T = TypeVar("T")

MISSING = "does not exist; a service or sidecar makes it when it first queues a step"


class Table:
    """The columns that are written, key first, and what becomes of a row whose key is there already."""

    def __init__(self, name: str, key: str, values: str = "", existing: str = "replace", fixed: str = "") -> None:
        """`existing` is replace, add, keep or fail. The `fixed` columns are written only in a new row."""
        self.name, self.key = name, key.split()
        self.columns = [*self.key, *fixed.split(), *values.split()]
        added = {column: f"{name}.{column} + " * (existing == "add") for column in values.split()}
        changes = ", ".join(f"{column} = {old}excluded.{column}" for column, old in added.items())
        action = "NOTHING" if existing == "keep" else f"UPDATE SET {changes}"
        conflict = "" if existing == "fail" else f"ON CONFLICT ({', '.join(self.key)}) DO {action}"
        self.insert = f"INSERT INTO {name} ({', '.join(self.columns)}) {{}} {conflict}"
        self.delete = f"DELETE FROM {name} WHERE ({', '.join(self.key)}) IN (SELECT * FROM ({{}}) AS given)"


class Transaction(ABC):
    def __init__(self, now: float) -> None:
        self.now = now  # by the store's clock
        self.parameters: dict[str, Any] = {"now": now}  # those that any query may use

    @abstractmethod
    def rows(self, query: str, **parameters: Any) -> list[Any]: ...

    @abstractmethod
    def run(self, statement: str, **parameters: Any) -> None: ...

    @abstractmethod
    def lock(self, name: str) -> None:
        """Wait for any other transaction that has taken this lock. Take it before any conversation's."""

    @abstractmethod
    def lock_conversations(self, keys: Collection[str]) -> None:
        """Whether they exist or not."""

    @abstractmethod
    def new_ids(self, table: str, count: int) -> Iterable[int]:
        """In rising order. Insert them before asking for more."""

    @abstractmethod
    def _run_on(self, statement: str, table: str, columns: list[str], rows: Sequence[Row]) -> None:
        """Run the statement with these rows in the place of its braces."""

    def row(self, query: str, **parameters: Any) -> Any:
        return self.rows(query, **parameters)[0]

    def column(self, query: str, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(query, **parameters)]

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        if rows:
            self._run_on(table.insert, table.name, table.columns, rows)

    def delete(self, table: Table, keys: Sequence[Row]) -> None:
        if keys:
            self._run_on(table.delete, table.name, table.key, keys)


class Database(ABC):
    """Its methods raise only QueueError, beside what `work` raises."""

    name: str  # fit to print

    @abstractmethod
    def __init__(self, location: str, access: Access) -> None: ...

    @abstractmethod
    def write(self, work: Callable[[Transaction], T]) -> T:
        """`work` may run more than once, so it must change nothing but its transaction."""

    @abstractmethod
    def read(self, work: Callable[[Transaction], T]) -> T:
        """Waits for no writer, and sees one moment."""

    @abstractmethod
    def erase_deleted(self, thoroughly: bool) -> None:
        """Remove what is left on disk of deleted rows. Doing so `thoroughly` rewrites the tables."""

    @abstractmethod
    def close(self) -> None: ...

    def upgrade_some(self) -> bool:
        """Do a short part of an upgrade from an older format. False when none is left."""
        return False

    def take_deleted_jobs(self) -> int:
        """How many unjudged jobs have gone with the store itself since this was last asked."""
        return 0


def as_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return whole_characters(json.dumps(msgspec.to_builtins(value), ensure_ascii=False))


def whole_characters(text: str) -> str:
    """Cutting text short can leave half a surrogate pair, which neither engine takes."""
    return text.encode(errors="replace").decode()
