"""Results as metrics, and as `gen_ai.evaluation.result` log records on the judged spans."""

from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import Meter
from opentelemetry.sdk.resources import Resource

from otel_gate.metrics.export import otlp_protocol
from otel_gate.metrics.ledger import Ledger
from otel_gate.model.conversation import Result, StoredStep
from otel_gate.store.leases import agreement

EVENT = "gen_ai.evaluation.result"
EVALUATION = "step_soundness"
SECONDS = [0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120]

_PRIVATE = "" if find_spec("opentelemetry.logs") else "_"  # the modules lost their underscore in 1.46


class Telemetry:
    """Records go to the process's LoggerProvider, or over OTLP when it has none and the environment asks for that."""

    def __init__(self, ledger: Ledger, meter: Meter, resource: Resource | None = None) -> None:
        self._ledger = ledger
        self._duration = meter.create_histogram(
            "gate.judge.duration",
            "s",
            "Time taken to make one judge call.",
            explicit_bucket_boundaries_advisory=SECONDS,
        )
        self._resource = resource
        self._own_provider: Any = None
        self._logger: Any = None

    def spent(self, service: str, usd: float, seconds: float | None) -> None:
        self._ledger.add("gate.judge.cost", usd, service, "actual")
        if seconds is not None:
            service = self._ledger.bounded("service", service)
            self._duration.record(seconds, {"service": service, "gate.process": self._ledger.process})

    def lost(self, jobs_by_reason: dict[str, int]) -> None:
        self._ledger.add_lost(jobs_by_reason)

    def judged(self, service: str, job: StoredStep, result: Result) -> None:
        self._ledger.add("gate.judge.outcomes", 1, service, result.outcome)
        if agreed := agreement(job):
            self._ledger.add("gate.judge.audits", 1, service, job.rule, agreed)
        attributes = {
            "gen_ai.evaluation.name": EVALUATION,
            "gen_ai.evaluation.score.label": result.outcome,
            "gen_ai.evaluation.score.value": result.score,
            "gen_ai.evaluation.explanation": result.explanation,
            "gen_ai.response.id": job.response_id or None,
            "error.type": result.error_type,
            "gate.service": service,
            "gate.verdict": job.verdict,
            "gate.rule": job.rule,
            "gate.judge.name": result.judge,
            "gate.judge.calibrated": result.calibrated,
        }
        for name, answer in result.answers.items():
            attributes[f"gate.judge.answer.{name}"] = answer.get("choice", answer.get("level", answer.get("noul")))
        self._logger = self._logger or self._provider().get_logger("otel_gate")
        self._logger.emit(
            event_name=EVENT,
            timestamp=int(result.judged_at * 1e9),
            context=_span_of(job),
            attributes={name: value for name, value in attributes.items() if value is not None},
        )

    def close(self) -> None:
        if self._own_provider:
            self._own_provider.shutdown()

    def _provider(self) -> Any:
        provider = import_module(f"opentelemetry.{_PRIVATE}logs").get_logger_provider()
        sdk = import_module(f"opentelemetry.sdk.{_PRIVATE}logs")
        protocol = otlp_protocol("LOGS")
        if isinstance(provider, sdk.LoggerProvider) or not protocol:
            return provider
        exporter = import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{_PRIVATE}log_exporter")
        batches = import_module(f"{sdk.__name__}.export").BatchLogRecordProcessor(exporter.OTLPLogExporter())
        self._own_provider = sdk.LoggerProvider(resource=self._resource, shutdown_on_exit=False)
        self._own_provider.add_log_record_processor(batches)
        return self._own_provider


def _span_of(job: StoredStep) -> Context:
    with suppress(ValueError):
        sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        span = trace.SpanContext(int(job.trace_id, 16), int(job.span_id, 16), is_remote=True, trace_flags=sampled)
        return trace.set_span_in_context(trace.NonRecordingSpan(span), Context())
    return Context()
