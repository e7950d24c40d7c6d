"""Delivers to the judge queue."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TypeVar

from msgspec.structs import replace

from otel_gate.evidence.messages import size_of
from otel_gate.model.batch import COUNT_BYTES, RECORD_BYTES, Batch, StepCount, StepRecord
from otel_gate.model.conversation import digest_of
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.processor.sinks import ClosedStep, Payload
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.queue import Queue

_BATCH_BYTES = 400  # beside its records

T = TypeVar("T")


class QueueSink:
    """Opens the queue on first use, off the thread that starts the service."""

    most_payloads = 10_000

    def __init__(self, settings: Settings) -> None:
        self._is_file = "://" not in str(settings.queue)
        try:  # now, because a fork during an import on our thread would leave the child waiting for it
            import_module(f"otel_gate.store.{'sqlite' if self._is_file else 'redis'}")
        except ModuleNotFoundError as error:
            raise SettingsError(f"queue: {error}; a Redis queue needs otel-gate's redis extra") from error
        self._settings = settings
        self._queue: Queue | None = None

    def payloads(self, steps: Sequence[ClosedStep], batch: Batch) -> list[Payload]:
        return [_payload(batch)] if batch else []

    def riskiest(self, payloads: Sequence[Payload], room: int, reason: str) -> list[Payload]:
        """The newest counts get up to a quarter of the room, older ones keep only their cost, and content the rest."""
        batches: list[Batch] = [payload.content for payload in payloads]
        for_counts = min(room // 4, sum(map(_size_of_counts, batches)))
        sizes = _riskiest([each for batch in batches for each in batch.records], room - for_counts)
        kept: list[Payload] = []
        summed: list[StepCount] = []
        for batch in reversed(batches):
            lost = {job.id for job in batch.jobs} - sizes.keys()
            left = Batch([each for each in batch.records if each.step.id in sizes])
            if (for_counts := for_counts - _size_of_counts(batch)) >= 0:
                left.counts = [replace(each, lost=reason) if each.step in lost else each for each in batch.counts]
                left.updates = batch.updates
            else:
                summed += batch.counts
            left.size = sum(sizes[each.step.id] for each in left.records) + _size_of_counts(left) - _BATCH_BYTES
            kept += self.payloads((), left)
        costs = _costs(summed)
        return [*self.payloads((), Batch(counts=costs, size=COUNT_BYTES * len(costs))), *reversed(kept)]

    def put(self, payloads: Sequence[Payload]) -> dict[str, int]:
        together = Batch()
        for payload in payloads:
            together.extend(payload.content)
        queue = self._blocking(self._opened)
        try:
            return self._blocking(lambda: queue.put(together))
        except GateError:
            raise
        except Exception as error:  # it would fail again, and hold up every later step
            logging.getLogger("otel_gate").warning("steps were lost, as storing them raised %s", type(error).__name__)
            return {"unstorable": len(together.jobs)}

    def waiting(self) -> tuple[int, float]:
        return self._blocking(lambda: self._opened().waiting())

    def close(self) -> None:
        if self._queue:
            self._blocking(self._queue.close)

    def _opened(self) -> Queue:
        self._queue = self._queue or open_queue(self._settings)
        return self._queue

    def _blocking(self, call: Callable[[], T]) -> T:
        """Under gevent our thread is a greenlet, and SQLite waiting for a lock would stall every request."""
        monkey = sys.modules.get("gevent.monkey")
        if not (self._is_file and monkey and monkey.is_module_patched("threading")):
            return call()
        result, error = sys.modules["gevent"].get_hub().threadpool.apply(_caught, (call,))
        if error:
            raise error
        return result  # type: ignore[no-any-return]


def _caught(call: Callable[[], T]) -> tuple[T | None, Exception | None]:
    """gevent prints the traceback of whatever is raised in its pool."""
    try:
        return call(), None
    except Exception as error:
        return None, error


def _payload(batch: Batch) -> Payload:
    return Payload(batch, _BATCH_BYTES + batch.size, len(batch.jobs))


def _size_of_counts(batch: Batch) -> int:
    return _BATCH_BYTES + COUNT_BYTES * (len(batch.counts) + len(batch.updates))


def _riskiest(records: list[StepRecord], room: int) -> dict[str, int]:
    """The size of each that fits, by step id. A message that several share is counted with the first."""
    sizes: dict[str, int] = {}
    counted: set[int] = set()
    for each in sorted(records, key=lambda each: (each.step.state is None, not each.is_kept, -each.step.risk)):
        new = {id(message): message for message in (*each.seen, *each.said) if id(message) not in counted}
        size = _BATCH_BYTES + RECORD_BYTES + 8 * len(each.seen) + sum(map(size_of, new.values()))
        if size <= room:
            room -= size
            sizes[each.step.id] = size
            counted.update(new)
    return sizes


def _costs(counts: list[StepCount]) -> list[StepCount]:
    """One sum for each service, which is all that the judge's budget needs."""
    usd: defaultdict[str, float] = defaultdict(float)
    for count in counts:
        usd[count.service] += count.usd
    return [StepCount(digest_of(counts[0].step, name), name, amount) for name, amount in usd.items() if amount]
