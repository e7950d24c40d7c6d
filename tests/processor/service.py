"""An instrumented service with a real SDK, whose exported spans, metrics and queue a test can read."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_gate import GateSpanProcessor
from otel_gate.evidence.reading import messages_of
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.store.helpers import entries


def jobs_in(queue):
    with open_queue(Settings(queue=str(queue)), "read") as opened:
        return entries(opened)


def lost_in(queue):
    with open_queue(Settings(queue=str(queue)), "read") as opened:
        return opened.snapshot().events["lost"]


def transcripts_in(queue):
    with open_queue(Settings(queue=str(queue)), "read") as opened:
        conversations = list(opened.conversations())
        texts = opened.texts(conversations)
    return [[each.text for each in messages_of(stored, texts) if each.line.digest] for stored in conversations]


class Service:
    def __init__(self, *, gate_first=False, span_limits=None, **options):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.gate = GateSpanProcessor(meter_provider=MeterProvider([self._reader], shutdown_on_exit=False), **options)
        self.provider = TracerProvider(shutdown_on_exit=False, span_limits=span_limits)
        for processor in [SimpleSpanProcessor(self._exporter), self.gate][:: -1 if gate_first else 1]:
            self.provider.add_span_processor(processor)
        self.tracer = self.provider.get_tracer("service")

    def play(self, *run):
        with self.tracer.start_as_current_span("request"):
            for attributes in run:
                self.tracer.start_span("step", attributes=attributes).end()

    def forget_spans(self):
        self._exporter.clear()

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    @property
    def tags(self):
        tagged = [span.attributes for span in self.spans if "gate.verdict" in span.attributes]
        return [f"{each['gate.verdict']} {each['gate.rule']}" for each in tagged]

    def metric(self, name, **labels):
        """The sum of the matching series, or None when there is none."""
        values = [
            point.value
            for scope in self._reader.get_metrics_data().resource_metrics[0].scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
            if labels.items() <= dict(point.attributes).items()
        ]
        return sum(values) if values else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.provider.shutdown()
