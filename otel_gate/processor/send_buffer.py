"""Holds what the gate has recorded until the sink takes it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence

from otel_gate.metrics.ledger import Ledger
from otel_gate.model.batch import Batch
from otel_gate.model.errors import GateError
from otel_gate.processor.loop import Loop
from otel_gate.processor.sinks import ClosedStep, Payload, Sink

MAX_BYTES = 36_000_000
PUT_BYTES = 4_000_000  # each statement must win the GIL back from a busy host, so few large commits go fastest
RETRY_SECONDS = 2
HUNG_SECONDS = 2
WAITING_POLL_SECONDS = 5

logger = logging.getLogger("otel_gate")


class SendBuffer:
    """The lock guards the payloads and their size. It is never held while the sink works."""

    def __init__(self, sink: Sink | None, ledger: Ledger) -> None:
        self._sink, self._ledger = sink, ledger
        self._lock = threading.Lock()
        self._payloads: deque[Payload] = deque()
        self._in_flight: list[Payload] = []
        self._sent_at = self._ask_at = 0.0
        self._error = ""
        self._is_flushing = False
        self.bytes = 0  # of those in flight too
        self.puts = 0  # that succeeded
        self.waiting: tuple[int, float] | None = None
        self.loop = Loop(self._deliver, RETRY_SECONDS)
        self.loop.start()
        self.loop.wake()  # to open the queue before the first step needs it

    def add(self, steps: Sequence[ClosedStep], batch: Batch) -> None:
        if not (self._sink and (payloads := self._sink.payloads(steps, batch))):
            return
        with self._lock:
            self._payloads += payloads
            self.bytes += _size(payloads)
            if self.bytes > MAX_BYTES and len(self._payloads) > 1:
                is_hung = self._in_flight and time.monotonic() >= self._sent_at + HUNG_SECONDS
                self._shed(self._sink, "queue_unavailable" if self._error or is_hung else "buffer_full")
        if not self._error:
            self.loop.wake()

    def flush(self, timeout: float) -> bool:
        self._is_flushing = True
        return self.loop.run_now(timeout)

    def close(self) -> None:
        with self._lock:
            lost, is_in_use = _jobs([*self._payloads, *self._in_flight]), bool(self._in_flight)
        if lost:
            self._ledger.add("gate.jobs.lost", lost, "shutdown")
            logger.warning("%d jobs were lost at shutdown because the queue did not take them", lost)
        if self._sink and not is_in_use:
            try:
                self._sink.close()
            except Exception as error:  # the provider has yet to shut down the service's other processors
                logger.warning("closing the judge queue raised %s", type(error).__name__)

    def _shed(self, sink: Sink, reason: str) -> None:
        """Frees an eighth of the room, so that it is not needed again with the next step."""
        kept = sink.riskiest(self._payloads, (MAX_BYTES - _size(self._in_flight)) * 7 // 8, reason)
        self._ledger.add("gate.jobs.lost", _jobs(self._payloads) - _jobs(kept), reason)
        self._payloads, self.bytes = deque(kept), _size(kept) + _size(self._in_flight)

    def _deliver(self) -> bool:
        if self._sink is None:
            return True
        if self._is_flushing:
            self._is_flushing, self._ask_at = False, 0
        try:
            left = self.bytes
            while left > 0 and self._payloads and not self.loop.stopped:
                left -= self._put_some(self._sink)
            if time.monotonic() >= self._ask_at and not self.loop.stopped:
                self.waiting, self._ask_at = self._sink.waiting(), time.monotonic() + WAITING_POLL_SECONDS
            if not self.loop.stopped and self._sink.upgrade_some():
                self.loop.wake()
        except Exception as error:
            self.waiting, self._ask_at = None, 0
            # Only our own messages are known to hold no span content or password.
            self._report(str(error) if isinstance(error, GateError) else type(error).__name__)
            return False
        self._report("")
        return not self.loop.stopped

    def _put_some(self, sink: Sink) -> int:
        size = 0
        with self._lock:
            self._sent_at = time.monotonic()
            while self._payloads and size < PUT_BYTES and len(self._in_flight) < sink.most_payloads:
                self._in_flight.append(self._payloads.popleft())
                size += self._in_flight[-1].size
        try:
            self._ledger.add_lost(sink.put(self._in_flight))
        except Exception:
            with self._lock:
                self._payloads.extendleft(reversed(self._in_flight))
                self._in_flight = []
            raise
        with self._lock:
            self._in_flight = []
            self.bytes -= size
            self.puts += 1
        return size

    def _report(self, error: str) -> None:
        if error and error != self._error:
            logger.warning("the judge queue cannot be written, so jobs are held in memory: %s", error)
        elif self._error and not error:
            logger.warning("the judge queue is working again")
        self._error = error


def _size(payloads: Sequence[Payload]) -> int:
    return sum(payload.size for payload in payloads)


def _jobs(payloads: Sequence[Payload]) -> int:
    return sum(payload.jobs for payload in payloads)
