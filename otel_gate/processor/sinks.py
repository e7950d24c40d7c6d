"""Where the processor's UNCERTAIN steps go: the judge queue, or any SpanExporter."""

import sys
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import Link, Status

from otel_gate.evidence.masking import named_masker
from otel_gate.model.batch import Batch
from otel_gate.model.decision import Triaged
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from otel_gate.store import open_queue

if TYPE_CHECKING:
    from otel_gate.store.queue import Queue

BACKLOG_SECONDS = 5

T = TypeVar("T")
Closed = tuple[Triaged, Any]  # a step, and the SDK's own span when an exporter is the queue


class Item(NamedTuple):
    risk: float
    jobs: int
    content: Any


class Sink(Protocol):
    most_held: int  # jobs that may wait in memory while it is away
    batch: int

    def items(self, steps: Sequence[Closed], batch: Batch) -> list[Item]:
        """What to deliver for these steps."""

    def put(self, items: list[Any]) -> dict[str, int]:
        """Returns the jobs that were lost for good, by reason. Raises when it is worth trying again."""

    def backlog(self) -> tuple[int, float] | None: ...

    def close(self) -> None: ...


class QueueSink:
    """Opens the queue on first use, off the thread that starts the service."""

    most_held = 20_000
    batch = 8  # each statement must win the GIL back from a busy host, so few large commits go fastest

    def __init__(self, settings: Settings) -> None:
        self._is_file = "://" not in str(settings.queue)
        if not self._is_file and not find_spec("redis"):
            raise SettingsError("queue: a Redis queue needs otel-gate's redis extra")
        self._settings = settings
        self._queue: Queue | None = None
        self._backlog: tuple[int, float] | None = None
        self._ask_at = 0.0

    def items(self, steps: Sequence[Closed], batch: Batch) -> list[Item]:
        risks = [job.risk for job in batch.jobs]
        return [Item(max(risks, default=1.0), len(risks), batch)] if batch else []

    def put(self, items: list[Any]) -> dict[str, int]:
        self._ask_at = 0
        together = Batch()
        for batch in items:
            together.extend(batch)
        return self._blocking(lambda: self._opened().put(together))

    def backlog(self) -> tuple[int, float] | None:
        if time.monotonic() >= self._ask_at:
            self._backlog = self._blocking(lambda: self._opened().backlog())
            self._ask_at = time.monotonic() + BACKLOG_SECONDS
        return self._backlog

    def close(self) -> None:
        if self._queue:
            self._blocking(self._queue.close)

    def _opened(self) -> "Queue":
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


class ExporterSink:
    """Hands an existing evaluator a masked copy of each UNCERTAIN span."""

    most_held, batch = 2_048, 512  # as in the SDK's batch processor, since these are whole spans

    def __init__(self, exporter: SpanExporter, settings: Settings) -> None:
        self._exporter, self._mask = exporter, named_masker(settings)

    def items(self, steps: Sequence[Closed], batch: Batch) -> list[Item]:
        return [
            Item(each.decision.risk, 1, span)
            for each, span in steps
            if each.decision.verdict == "UNCERTAIN" and not each.twin
        ]

    def put(self, items: list[Any]) -> dict[str, int]:
        if not items:
            return {}
        try:
            exported = self._exporter.export([self._masked_copy(span) for span in items])
        except Exception:
            exported = SpanExportResult.FAILURE
        # An exporter does its own retrying, so its failure is final.
        return {"export_failed": len(items)} if exported is SpanExportResult.FAILURE else {}

    def backlog(self) -> None:
        return None

    def close(self) -> None:
        self._exporter.shutdown()

    def _masked_copy(self, span: ReadableSpan) -> ReadableSpan:
        status = span.status
        return ReadableSpan(
            self._masked(span.name),
            span.context,
            span.parent,
            span.resource,
            self._masked(span.attributes),
            [Event(self._masked(event.name), self._masked(event.attributes), event.timestamp) for event in span.events],
            [Link(link.context, self._masked(link.attributes)) for link in span.links],
            span.kind,
            status=Status(status.status_code, self._masked(status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )

    def _masked(self, value: Any) -> Any:
        return self._mask("", value)
