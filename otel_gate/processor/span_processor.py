"""The door for Python services: an SDK span processor."""

import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from opentelemetry.metrics import MeterProvider
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import SpanExporter
from opentelemetry.trace import StatusCode

from otel_gate.dialects import MARKERS
from otel_gate.gate import Gate
from otel_gate.metrics.instruments import publish
from otel_gate.model.decision import Verdict
from otel_gate.model.span import Event, Span
from otel_gate.model.step import Step
from otel_gate.processor.sinks import ExporterSink, QueueSink, Sink
from otel_gate.processor.writer import Writer
from otel_gate.settings import load_settings

SHUTDOWN_SECONDS = 30

_is_plain = MARKERS.isdisjoint
_ERROR = StatusCode.ERROR
_UNSET: Any = object()


class GateSpanProcessor(SpanProcessor):
    """Tags each step with `gate.verdict` as it closes, queues the UNCERTAIN ones and meters the cost share.

    An option that is not given comes from `OTEL_GATE_*` or `otel-gate.toml`; `settings` takes any other setting.
    A wrong one raises SettingsError here. Nothing that happens afterwards reaches the application.
    """

    # The one that `opentelemetry-instrument` added. It gives way to one that the service's own code makes.
    automatic: ClassVar["GateSpanProcessor | None"] = None

    def __init__(
        self,
        *,
        queue: str | os.PathLike[str] | SpanExporter | None = _UNSET,
        meter_provider: MeterProvider | None = None,
        judge_price: float | None = _UNSET,
        judge_model: str | None = _UNSET,
        budget: float = _UNSET,
        rules: Sequence[Callable[[Step], Verdict | None] | str] = _UNSET,
        **settings: Any,
    ) -> None:
        self._exporter: Any = queue if hasattr(queue, "export") else None
        named: dict[str, Any] = {
            "judge_price": judge_price,
            "judge_model": judge_model,
            "budget": budget,
            "rules": rules,
        }
        named["queue"] = None if self._exporter is not None else queue
        self._settings = load_settings(
            **settings, **{key: value for key, value in named.items() if value is not _UNSET}
        )
        self._gate = Gate(self._settings, expect_resends=False)
        if automatic := GateSpanProcessor.automatic:
            GateSpanProcessor.automatic = None
            automatic.shutdown()
        self._worker: Any = None
        self._start_writer()
        self._meter = publish(
            self._gate.ledger,
            self._settings.budget,
            meter_provider,
            backlog=lambda: self._writer.backlog,
            refresh=lambda: self._writer.account(),
        )
        self._start_worker()
        after_fork = weakref.WeakMethod(self._after_fork)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: (method := after_fork()) and method())

    def _on_ending(self, span: Any) -> None:
        """The SDK calls this on every processor before it calls any `on_end`, so all exporters see the tags.

        This is the only function that touches the SDK's private fields. `set_attribute` is ignored here before
        version 1.46 and on a full span in all versions, and the public properties would double our cost.
        """
        try:
            bounded = span._attributes
            attributes = bounded._dict
            if _is_plain(attributes) or self._writer.stopped:
                return
            ids, parent, status, events, scope = (
                span._context, span._parent, span._status, span._events, span._instrumentation_scope
            )  # fmt: skip
            step = self._gate.triage(
                Span(
                    ids[0].to_bytes(16).hex(),
                    ids[1].to_bytes(8).hex(),
                    parent[1].to_bytes(8).hex() if parent else "",
                    span._name,
                    attributes,
                    [Event(e._name, getattr(e._attributes, "_dict", {})) for e in events._dq] if events._dq else (),
                    status._status_code is _ERROR,
                    status._description or "",
                    bounded.dropped + events.dropped,
                    span._start_time,
                    span._end_time,
                    scope._name if scope else "",
                    str(span._resource._attributes._dict.get("service.name", "")),
                    bounded.max_value_len,
                )
            )
            if step is not None and "gate.verdict" not in attributes:  # another gate on this provider has counted it
                attributes.update(step.decision.tags())
                self._writer.submit(step, None if self._exporter is None else span)
        except Exception as error:
            self._writer.unread(type(error).__name__)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Whether every step that has closed was counted and queued in time."""
        return self._writer.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if not self._writer.stopped:
            self._writer.stop(SHUTDOWN_SECONDS)
            if self._worker:
                self._worker.stop(SHUTDOWN_SECONDS)

    def _start_writer(self) -> None:
        sink: Sink | None = None
        if self._exporter is not None:
            sink = ExporterSink(self._exporter, self._settings)
        elif self._settings.queue is not None:
            sink = QueueSink(self._settings)
        self._writer = Writer(self._gate, sink)
        # A multiprocessing child skips atexit. It runs finalizers, but first clears those that it inherited.
        if util := sys.modules.get("multiprocessing.util"):

            def drain_at_exit(writer: Writer) -> None:
                util.Finalize(None, writer.flush, (SHUTDOWN_SECONDS,), exitpriority=0)

            if sys.modules["multiprocessing"].parent_process():
                drain_at_exit(self._writer)
            util.register_after_fork(self._writer, drain_at_exit)

    def _start_worker(self) -> None:
        if self._settings.judge:
            from otel_gate.worker import BackgroundWorker

            self._worker = BackgroundWorker(self._settings, self._gate.ledger, self._meter)
            self._worker.start()

    def _after_fork(self) -> None:
        """Threads and connections do not survive a fork, and what was pending is the parent's to deliver."""
        if not self._writer.stopped:
            self._writer.stopped = True  # under gevent its greenlets do survive
            self._gate.ledger.reset()
            self._start_writer()
            self._start_worker()
