"""What a back end provides: records, sorted indexes and counters, and one way to change them atomically."""

import heapq
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from math import inf
from typing import Any, TypeVar

import msgspec

FORMAT_VERSION = 2

T = TypeVar("T")
Scored = tuple[float, str]  # an index's score and member


class Transaction(ABC):
    """Writes are gathered in the attributes and applied together at the end, so no read sees them."""

    def __init__(self, now: float) -> None:
        self.now = now  # by the store's clock
        self.records: dict[str, bytes | None] = {}  # None deletes
        self.entries: dict[tuple[str, str], float | None] = {}  # by index and member; None deletes
        self.additions: defaultdict[tuple[str, str], float] = defaultdict(float)  # by group and name; 0 is not kept
        self.cleared: set[str] = set()  # counter groups to delete

    @abstractmethod
    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """If another process changes one of these records before the end, the transaction runs again."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Of two transactions that take a lock at the same time, one runs again."""

    @abstractmethod
    def guard(self, index: str) -> None:
        """If the index grows or shrinks before the end, the transaction runs again."""

    @abstractmethod
    def members(self, index: str, candidates: Sequence[str]) -> set[str]:
        """Those of the candidates that are in the index."""

    @abstractmethod
    def counters(self, groups: Sequence[str]) -> list[dict[str, float]]: ...

    def range(self, indexes: Sequence[str], limit: int, low: float = -inf, high: float = inf) -> list[Scored]:
        """The first entries of these indexes together, by score and then by member."""
        return list(islice(heapq.merge(*self._ranges(indexes, limit, low, high)), limit))

    @abstractmethod
    def _ranges(self, indexes: Sequence[str], limit: int, low: float, high: float) -> list[list[Scored]]:
        pass


class Backend(ABC):
    """Its methods raise only QueueError."""

    name: str  # fit to print

    @abstractmethod
    def write(self, work: Callable[[Transaction], T]) -> T:
        """`work` may run more than once, so it must change nothing but its transaction."""

    @abstractmethod
    def read(self, work: Callable[[Transaction], T]) -> T:
        """Waits for no writer, and may see records that were written at different times."""

    @abstractmethod
    def close(self) -> None: ...

    def release_space(self) -> None:  # noqa: B027
        """Give back to the system, now, what has been deleted."""

    def take_deleted_jobs(self) -> int:
        """How many unjudged jobs have gone with the store itself since this was last asked."""
        return 0


def encode(record: Any) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # half a surrogate pair, as left by cutting text short
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")
