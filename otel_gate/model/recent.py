"""A map that forgets its oldest entry when full."""

from collections import OrderedDict
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Recent(OrderedDict[Key, Value]):
    """Takes no lock, as it runs on the host's threads and greenlets; each operation it uses is atomic."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def put(self, key: Key, value: Value) -> tuple[Key, Value] | None:
        """Store an entry, and return the one that made room for it."""
        self[key] = value
        return self.popitem(last=False) if len(self) > self.limit else None

    def refresh(self, key: Key) -> None:
        try:  # noqa: SIM105 (suppress() costs as much as the rest of a lookup)
            self.move_to_end(key)
        except KeyError:  # another thread has just evicted it
            pass
