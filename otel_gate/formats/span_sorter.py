"""Puts exported spans in closing order: tools list the newest or the parents first, and cut traces into pages."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

import msgspec

from otel_gate.model.span import Span, closing_order

MEMORY_BYTES = 16 << 20
_BATCH_BYTES = 1 << 18
_decode = msgspec.json.Decoder(Span).decode


class SpanSorter(AbstractContextManager["SpanSorter"]):
    """Only ids and times stay in memory. Past `MEMORY_BYTES` the rest waits in a temporary file that has no name."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        self._outlines: list[Span] = []
        self._places: dict[int, int] = {}  # by the identity of each outline

    def add(self, spans: Iterable[Span]) -> None:
        for span in spans:
            outline = Span(span.trace_id, span.span_id, span.parent_id, start=span.start, end=span.end)
            self._outlines.append(outline)
            self._places[id(outline)] = self._file.tell()
            self._file.write(msgspec.json.encode(span) + b"\n")

    def batches(self) -> Iterator[list[Span]]:
        batch, size = [], 0
        # Where a coarse clock ends two spans together, the one that started first goes first.
        for outline in closing_order(sorted(self._outlines, key=lambda span: span.start)):
            self._file.seek(self._places[id(outline)])
            batch.append(_decode(line := self._file.readline()))
            if (size := size + len(line)) > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def __exit__(self, *_: object) -> None:
        self._file.close()
