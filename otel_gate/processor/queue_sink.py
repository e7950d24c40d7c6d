"""Delivers to the judge queue."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from otel_gate.evidence.messages import size_of
from otel_gate.model.batch import COUNT_BYTES, RECORD_BYTES, Batch, StepCount, StepRecord
from otel_gate.model.conversation import digest_of
from otel_gate.model.errors import GateError
from otel_gate.processor.sinks import ClosedStep, Payload
from otel_gate.settings import Settings
from otel_gate.store import engine_for, open_queue
from otel_gate.store.queue import Queue

_BATCH_BYTES = 400  # beside its records

T = TypeVar("T")


class QueueSink:
    """Opens the queue on first use, off the thread that starts the service."""

    most_payloads = 10_000

    def __init__(self, settings: Settings) -> None:
        engine_for(str(settings.queue))  # now, as a fork during an import on our thread would leave the child waiting
        self._settings = settings
        self._queue: Queue | None = None
        self._pool_is_ready = False  # each process makes its own sink

    def payloads(self, steps: Sequence[ClosedStep], batch: Batch) -> list[Payload]:
        return [_payload(batch)] if batch else []

    def riskiest(self, payloads: Sequence[Payload], room: int, reason: str) -> list[Payload]:
        """The newest counts get up to a quarter of the room, older ones are added up, and content gets the rest."""
        batches: list[Batch] = [payload.content for payload in payloads]
        for_counts = min(room // 4, sum(map(_size_of_counts, batches)))
        sizes = _riskiest([each for batch in batches for each in batch.records], room - for_counts)
        kept: list[Payload] = []
        summed: list[StepCount] = []
        dropped_feedback = 0
        for batch in reversed(batches):
            lost = {job.id for job in batch.jobs} - sizes.keys()
            left = Batch([each for each in batch.records if each.step.id in sizes])
            counts = [replace(each, lost=reason) if each.step in lost else each for each in batch.counts]
            uncounted = lost - {each.step for each in counts}  # their counts were added up in an earlier round
            counts += [
                StepCount(digest_of(each.step.id, reason), each.name.service, lost=reason)
                for each in batch.records
                if each.step.id in uncounted
            ]
            if (for_counts := for_counts - _size_of_counts(batch)) >= 0:
                left.counts, left.updates, left.feedback = counts, batch.updates, batch.feedback
            else:
                summed += [each for each in counts if not each.is_late]  # those were counted without their content
                dropped_feedback += len(batch.feedback)
            left.size = sum(sizes[each.step.id] for each in left.records) + _size_of_counts(left) - _BATCH_BYTES
            kept += self.payloads((), left)
        if dropped_feedback:
            logging.getLogger("otel_gate").warning("%d pieces of feedback were lost: %s", dropped_feedback, reason)
        sums = _added_up(summed)
        return [*self.payloads((), Batch(counts=sums, size=COUNT_BYTES * len(sums))), *reversed(kept)]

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

    def waiting(self) -> tuple[int, float] | None:
        return self._blocking(lambda: self._opened().waiting())

    def upgrade_some(self) -> bool:
        return self._blocking(lambda: self._opened().upgrade_some())

    def close(self) -> None:
        if self._queue:
            self._blocking(self._queue.close)

    def _opened(self) -> Queue:
        self._queue = self._queue or open_queue(self._settings, wait=False)
        return self._queue

    def _blocking(self, call: Callable[[], T]) -> T:
        """Under gevent our thread is a greenlet, which would stall every request while it waits, and survive a fork."""
        monkey = sys.modules.get("gevent.monkey")
        if not (monkey and monkey.is_module_patched("threading")):
            return call()
        gevent = sys.modules["gevent"]
        if not self._pool_is_ready:
            gevent.sleep(0.001)  # after a fork, the hub's next turn empties its pool, and our task would go with it
            self._pool_is_ready = True
        result, error = gevent.get_hub().threadpool.apply(_caught, (call,))
        if error:
            raise error
        return result  # type: ignore[no-any-return]


class RefusedQueueSink(QueueSink):
    """For a queue that this release cannot use. Raising would take the service down on its upgrade."""

    def __init__(self, error: GateError) -> None:
        logging.getLogger("otel_gate").error("spans are tagged, but their jobs are lost: %s", error)
        self._queue = None

    def put(self, payloads: Sequence[Payload]) -> dict[str, int]:
        return {"queue_unavailable": sum(payload.jobs for payload in payloads)}

    def waiting(self) -> None:
        return None

    def upgrade_some(self) -> bool:
        return False


def _caught(call: Callable[[], T]) -> tuple[T | None, Exception | None]:
    """gevent prints the traceback of whatever is raised in its pool."""
    try:
        return call(), None
    except Exception as error:
        return None, error


def _payload(batch: Batch) -> Payload:
    return Payload(batch, _BATCH_BYTES + batch.size, len(batch.jobs))


def _size_of_counts(batch: Batch) -> int:
    notes = sum(COUNT_BYTES + each.note.__sizeof__() for each in batch.feedback)
    return _BATCH_BYTES + COUNT_BYTES * (len(batch.counts) + len(batch.updates)) + notes


def _riskiest(records: list[StepRecord], room: int) -> dict[str, int]:
    """The size of each that fits, by step id. A message that several share is counted with the first."""
    sizes: dict[str, int] = {}
    counted: set[int] = set()
    for each in sorted(records, key=lambda each: (each.step.state is None, not each.step.is_flagged, -each.step.risk)):
        new = {id(message.text): message for message in (*each.seen, *each.said) if id(message.text) not in counted}
        size = _BATCH_BYTES + RECORD_BYTES + 8 * len(each.seen) + sum(map(size_of, new.values()))
        if size <= room:
            room -= size
            sizes[each.step.id] = size
            counted.update(new)
    return sizes


def _added_up(counts: list[StepCount]) -> list[StepCount]:
    """By service and reason for a loss, which is all that the judge's budget and `queue stats` need."""
    usd, steps = defaultdict[tuple[str, str], float](float), Counter[tuple[str, str]]()
    for count in counts:
        usd[count.service, count.lost] += count.usd
        steps[count.service, count.lost] += count.jobs
    return [
        StepCount(digest_of(counts[0].step, service, lost), service, amount, lost=lost, jobs=steps[service, lost])
        for (service, lost), amount in usd.items()
        if amount or lost
    ]
