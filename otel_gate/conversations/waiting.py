"""Log records that wait for their span, and spans that wait for their records, within bounds of time and bytes."""

import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

from otel_gate.model.log_record import WAIT_SECONDS, AwaitedSpan, ContentPart
from otel_gate.model.recent import Recent
from otel_gate.model.span import Span

SpanKey = tuple[str, str]  # the trace's id and the span's
Item = TypeVar("Item")

_ITEM_BYTES, _ATTRIBUTE_BYTES = 400, 150  # beside the text
_MOST_KEYS = 10_000


class _Entry(Generic[Item]):
    def __init__(self) -> None:
        self.items: dict[object, Item] = {}
        self.size, self.deadline = 0, time.monotonic() + WAIT_SECONDS


class Waiting(Generic[Item]):
    """The oldest go first. Takes no lock, as it runs on the host's threads; each operation it uses is atomic."""

    def __init__(self, max_bytes: int) -> None:
        self.entries = OrderedDict[SpanKey, _Entry[Item]]()
        self._max_bytes, self._bytes = max_bytes, 0

    def add(self, key: SpanKey, name: object, item: Item, size: int) -> list[SpanKey]:
        """An item whose name the key has already is a resend. Returns what has gone to make room."""
        entry, gone = self.entries.setdefault(key, _Entry()), []
        if name not in entry.items:
            entry.items[name] = item
            entry.size += size
            self._bytes += size
        while self._bytes > self._max_bytes and (oldest := self._oldest()):
            self.remove(oldest[0])
            gone.append(oldest[0])
        return gone

    def get(self, key: SpanKey) -> list[Item]:
        return list(entry.items.values()) if (entry := self.entries.get(key)) else []

    def remove(self, key: SpanKey) -> None:
        if entry := self.entries.pop(key, None):
            self._bytes = self._bytes - entry.size if self.entries else 0

    def expired(self) -> SpanKey | None:
        """The oldest, if it has waited too long."""
        oldest = self._oldest() if self.entries else None
        return oldest[0] if oldest and oldest[1].deadline <= time.monotonic() else None

    def _oldest(self) -> tuple[SpanKey, _Entry[Item]] | None:
        with suppress(StopIteration, RuntimeError, KeyError):  # it is empty, or another thread has just changed it
            return next(iter(self.entries.items()))
        return None


class WaitingContent:
    def __init__(self, max_bytes: int) -> None:
        self.parts = Waiting[ContentPart](max_bytes)
        self.spans = Waiting[AwaitedSpan](max_bytes // 4)
        self.ready: deque[SpanKey] = deque(maxlen=_MOST_KEYS)  # waiting spans for which something has come
        self.has_overflowed = False
        self._dropped: Recent[SpanKey, bool] = Recent(_MOST_KEYS)

    @property
    def has_expired(self) -> bool:
        return bool(self.parts.expired() or self.spans.expired())

    def add_part(self, key: SpanKey, part: ContentPart) -> None:
        if key in self._dropped:  # the rest of a history would pass for all of it
            return
        for gone in self.parts.add(key, part.id or id(part), part, _ITEM_BYTES + part.text.__sizeof__()):
            self._dropped.put(gone, True)
            self.has_overflowed = True
        if key in self.spans.entries and not (self.ready and self.ready[-1] == key):
            self.ready.append(key)

    def add_span(self, awaited: AwaitedSpan) -> list[SpanKey]:
        """Returns the spans that have gone to make room."""
        key = awaited.span.trace_id, awaited.span.span_id
        gone = self.spans.add(key, "", awaited, _size_of(awaited.span))
        if key in self.parts.entries:
            self.ready.append(key)
        return gone

    def take_expired(self) -> Iterator[SpanKey]:
        """Let go of all that has waited too long, and give the spans among it."""
        while key := self.parts.expired():
            self.parts.remove(key)
        while key := self.spans.expired():
            self.spans.remove(key)
            yield key

    def forget(self, key: SpanKey) -> None:
        """Before all of its parts are added again."""
        self.parts.remove(key)
        self._dropped.pop(key, None)


def _size_of(span: Span) -> int:
    size, values = _ITEM_BYTES, [*span.attributes.values(), *(dict(event.attributes) for event in span.events)]
    for value in values:
        size += _ATTRIBUTE_BYTES + value.__sizeof__()
        if isinstance(value, (tuple, list, dict)):
            values += value.values() if isinstance(value, dict) else value
    return size + span.name.__sizeof__() + span.status_message.__sizeof__()
