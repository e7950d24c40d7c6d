"""The processor's background half.

    span's thread ─> Writer: steps, whole ─> Gate.account ─> SendBuffer: records, cut and masked ─> the sink

Each has one buffer and one thread, so a queue that hangs never stops the metering.
"""

import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from otel_gate.gate import Gate
from otel_gate.model.decision import Triaged
from otel_gate.processor.loop import Loop
from otel_gate.processor.send_buffer import SendBuffer
from otel_gate.processor.sinks import ClosedStep, Sink

INTERVAL_SECONDS = 0.04  # with the commit, this keeps a step's time in memory under 100 ms
MAX_BYTES = 48_000_000  # for this buffer and the send buffer together
BATCH_BYTES = 1_000_000
_STEP_BYTES, _ATTRIBUTE_BYTES = 700, 60  # beside the values


class Writer:
    """The span's thread only appends to a deque: a lock there can hang a gevent server."""

    def __init__(self, gate: Gate, sink: Sink | None) -> None:
        self._gate = gate
        self._waiting: deque[ClosedStep] = deque()
        self._bytes = 0  # of the steps that wait or are being accounted for
        self._to_say: set[str] = set()
        self.stopped = False
        self.send_buffer = SendBuffer(sink, gate.ledger)
        self._loop = Loop(self._account, INTERVAL_SECONDS)
        self._loop.start()

    def submit(self, triaged: Triaged, source: Any) -> None:
        size = _size_of(triaged)
        if self._bytes + self.send_buffer.bytes + size <= MAX_BYTES or not self._bytes:
            self._bytes += size
            self._waiting.append(ClosedStep(triaged, source, size))
        else:
            self._gate.meter_only(triaged, "buffer_full")
            self.say("steps close faster than they can be stored, so some are only metered: see gate.jobs.lost")

    def say(self, message: str) -> None:
        """Log it once, off the span's thread."""
        self._to_say.add(message)

    def account(self, timeout: float) -> bool:
        """Bring the ledger up to date with the steps that have closed so far."""
        return self._loop.run_now(timeout)

    def flush(self, timeout: float) -> bool:
        """Whether everything submitted so far was delivered within `timeout` seconds."""
        if self.stopped:
            return not self.is_holding
        deadline = time.monotonic() + timeout
        return self.account(timeout) and self.send_buffer.flush(deadline - time.monotonic())

    @property
    def is_holding(self) -> bool:
        return bool(self._bytes or self.send_buffer.bytes)

    def stop(self, timeout: float) -> None:
        """A queue that is slow but still taking steps gets up to three times `timeout`."""
        for _ in range(3):
            puts = self.send_buffer.puts
            if self.flush(timeout) or self.send_buffer.puts == puts:
                break
        self.abandon()
        while steps := self._take(len(self._waiting)):  # they may also have closed during a flush that succeeded
            for step in steps:
                self._gate.meter_only(step.triaged, "shutdown")
        self.send_buffer.close()

    def abandon(self) -> None:
        self.stopped = self._loop.stopped = self.send_buffer.loop.stopped = True

    def _account(self) -> bool:
        while self._to_say:
            self._gate.say_once(self._to_say.pop())
        left = len(self._waiting)
        while not self.stopped and ((steps := self._take(left)) or self._gate.has_updates):
            left -= len(steps)
            try:
                self.send_buffer.add(steps, self._gate.account([step.triaged for step in steps]))
            except Exception as error:
                self._gate.lose("unstorable", sum(step.is_job for step in steps))
                self._gate.say_once(f"steps were not stored because recording them raised {type(error).__name__}")
            self._bytes -= sum(step.size for step in steps)
            if not left:
                break
        return not self.stopped

    def _take(self, most: int) -> list[ClosedStep]:
        steps: list[ClosedStep] = []
        size = 0
        with suppress(IndexError):
            while len(steps) < most and size < BATCH_BYTES:
                steps.append(self._waiting.popleft())
                size += steps[-1].size
        return steps


def _size_of(triaged: Triaged) -> int:
    """About how many bytes a waiting step keeps alive: its span's values, and the copies that were parsed from them."""
    step, span = triaged.step, triaged.step.span
    size = _size_of_values(span.attributes.values()) + span.status_message.__sizeof__()
    for event in span.events:
        size += _size_of_values(event.attributes.values())
    if step.arguments or step._history:
        return _STEP_BYTES + 2 * size
    return _STEP_BYTES + size + len(step.result or step.text or "")


def _size_of_values(values: Iterable[Any]) -> int:
    size = 0
    for value in values:
        size += _ATTRIBUTE_BYTES + value.__sizeof__()
        if type(value) is not str and isinstance(value, (tuple, list, dict)):
            size += _size_of_values(value.values() if isinstance(value, dict) else value)
    return size
