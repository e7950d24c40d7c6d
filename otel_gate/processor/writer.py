"""The processor's background half: it accounts for steps and delivers their jobs in batches."""

import _thread
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from opentelemetry import context

from otel_gate.gate import Gate
from otel_gate.model.decision import Triaged
from otel_gate.model.errors import GateError
from otel_gate.processor.sinks import Closed, Item, Sink

INTERVAL_SECONDS = 0.5
RETRY_SECONDS = 2
HUNG_SECONDS = 10
MAX_PENDING_STEPS = 50_000
MAX_WAITING_BYTES = 256_000_000
BATCH = 512

logger = logging.getLogger("otel_gate")


class Writer:
    """Accounting and delivery have a thread each, so a queue that hangs never stops the metering.

    The span's thread only appends to a deque: a lock there can hang a gevent server.
    """

    def __init__(self, gate: Gate, sink: Sink | None) -> None:
        self._gate, self._sink = gate, sink
        self._most_held = sink.most_held if sink else 0
        self._pending: deque[Closed] = deque()
        self._overflowed = self._overflow_counted = 0
        self._unread: dict[str, int] = {}
        self._accounting = threading.Lock()
        self._holding = threading.Lock()
        self._items: list[Item] = []
        self._flushes: deque[_Flush] = deque()
        self._in_flight = 0
        self._problem = ""
        self._retry_at = self._hung_at = 0.0
        self._wake = threading.Event()
        self.stopped = False
        self.backlog: tuple[int, float] | None = None
        # Not threading.Thread, whose bookkeeping breaks when gevent patches it, or forks, under a running thread.
        _thread.start_new_thread(self._repeat, (self.account, time.sleep))
        _thread.start_new_thread(self._repeat, (self._deliver, self._wake.wait))

    def submit(self, step: Triaged, source: Any) -> None:
        if len(self._pending) < MAX_PENDING_STEPS and not self.stopped:
            self._pending.append((step, source))
        else:
            self._overflowed += 1

    def unread(self, cause: str) -> None:
        """Note a span that could not even be handed to the gate. It is logged later, off the span's thread."""
        self._unread[cause] = self._unread.get(cause, 0) + 1

    def account(self) -> bool:
        """Bring the ledger up to date with the steps that have closed so far. False if some must wait their turn."""
        with self._accounting:
            if overflowed := self._overflowed - self._overflow_counted:
                self._overflow_counted += overflowed
                self._gate.ledger.add("gate.jobs.lost", overflowed, "buffer_full")
            for cause, count in tuple(self._unread.items()):
                self._unread[cause] -= count
                self._gate.ledger.add("gate.jobs.lost", count, "unreadable_span")
                self._gate.say_once(f"spans pass untagged because reading them raised {cause}")
            left = len(self._pending)
            while (left > 0 or self._gate.has_news) and not self._should_wait():
                steps = [self._pending.popleft() for _ in range(max(0, min(left, BATCH)))]
                left -= BATCH
                batch = self._gate.account(step for step, _ in steps)
                if self._sink:
                    self._hold(self._sink.items(steps, batch))
            return left <= 0

    def flush(self, timeout: float) -> bool:
        """Whether everything submitted so far was delivered within `timeout` seconds."""
        if self.stopped:
            return not self._items
        self._flushes.append(flush := _Flush())
        self._wake.set()
        return flush.done.wait(max(timeout, 0)) and flush.delivered

    def stop(self, timeout: float) -> None:
        self.flush(timeout)
        self.stopped = True
        self._wake.set()
        # Steps may also have closed while a flush that succeeded was under way.
        waiting = sum(step.decision.verdict == "UNCERTAIN" for step, _ in self._pending.copy()) if self._sink else 0
        if lost := self._held_jobs + self._in_flight + waiting:
            self._gate.ledger.add("gate.jobs.lost", lost, "shutdown")
            logger.warning("%d jobs were lost at shutdown because the queue did not take them", lost)
        if self._sink and not self._in_flight:
            try:
                self._sink.close()
            except Exception as error:  # the provider has yet to shut down the service's other processors
                logger.warning("closing the judge queue raised %s", type(error).__name__)

    @property
    def _held_jobs(self) -> int:
        return sum(item.jobs for item in self._items)

    def _should_wait(self) -> bool:
        """In a burst, steps wait while there is room for them, rather than shed jobs that a working queue can take."""
        failing = self._problem or (self._in_flight and time.monotonic() >= self._hung_at)
        crowded = self._held_jobs > max(self._most_held - BATCH, 0)
        if failing or not crowded:
            return False
        # A waiting step keeps its span's content alive. The first few stand for the rest, at four bytes a token.
        usages = [self._pending[index][0].step.usage for index in range(min(8, len(self._pending)))]
        size = 1000 + 4 * max((usage.input for usage in usages if usage), default=0)
        return len(self._pending) < min(0.9 * MAX_PENDING_STEPS, MAX_WAITING_BYTES / size)

    def _repeat(self, task: Callable[[], object], wait: Callable[[float], object]) -> None:
        # Our own Redis and HTTP calls must not become spans in the host's traces.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while not self.stopped:
            try:
                wait(INTERVAL_SECONDS)
                if not self.stopped:
                    task()
            except Exception as error:
                self._report(error)

    def _deliver(self) -> None:
        self._wake.clear()
        flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
        try:
            while not self.account() and self._sink and not self.stopped:
                self._put_all(self._sink)
            if self._sink and (flushes or time.monotonic() >= self._retry_at):
                self._put_all(self._sink)
            for flush in flushes:
                flush.delivered = not self.stopped
        except Exception:
            self._retry_at, self.backlog = time.monotonic() + RETRY_SECONDS, None
            raise
        finally:
            for flush in flushes:
                flush.done.set()

    def _put_all(self, sink: Sink) -> None:
        rounds = -(-len(self._items) // sink.batch)
        for _ in range(rounds):
            with self._holding:
                items, self._items = self._items[: sink.batch], self._items[sink.batch :]
                self._in_flight, self._hung_at = sum(item.jobs for item in items), time.monotonic() + HUNG_SECONDS
            try:
                lost = sink.put([item.content for item in items])
            except Exception:
                self._hold(items)
                raise
            finally:
                self._in_flight = 0
            self._gate.ledger.add_lost(lost)
        self.backlog = sink.backlog()
        if self._problem:
            self._problem = ""
            logger.warning("the judge queue is working again")

    def _hold(self, items: list[Item]) -> None:
        with self._holding:
            self._items += items
            if (excess := self._held_jobs - self._most_held) > 0:
                self._items.sort(key=lambda item: -item.risk)
            while excess > 0:
                excess -= (jobs := self._items.pop().jobs)
                self._gate.ledger.add("gate.jobs.lost", jobs, "queue_unavailable")

    def _report(self, error: Exception) -> None:
        # Only our own messages are known to hold no span content or password.
        problem = str(error) if isinstance(error, GateError) else type(error).__name__
        if problem != self._problem:
            self._problem = problem
            logger.warning("the judge queue cannot be written, so jobs are held in memory: %s", problem)


class _Flush:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.delivered = False
