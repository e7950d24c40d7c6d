"""The stack's example agent: plays scripted support runs for ever and exports them by OTLP. It calls no model."""

import time

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_gate.demo.agent import run_tickets

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
tracer = provider.get_tracer("support-agent")
while True:
    run_tickets(tracer)
    provider.force_flush()
    time.sleep(10)
