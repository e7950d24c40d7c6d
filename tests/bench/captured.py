"""Captured spans as live SDK spans, with fresh ids each time so that no run looks like a repeat."""

import random
from pathlib import Path

from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.trace import NonRecordingSpan, SpanContext, Status, StatusCode, TraceFlags, set_span_in_context

from otel_gate.dialects.conversation import CONVERSATION_KEYS
from otel_gate.formats.files import read_file

FRAMEWORKS = Path(__file__).parents[1] / "data" / "frameworks"


def read(path):
    with path.open("rb") as stream:
        return [span for batch in read_file(stream, str(path)) for span in batch]


def unlimited_provider():
    return TracerProvider(shutdown_on_exit=False, span_limits=SpanLimits(max_attributes=100_000, max_events=100_000))


def opened(provider, spans, shift=0):
    """Start each span, and return them in closing order with their end times."""
    by_id, live, traces = {span.span_id: span for span in spans}, {}, {}

    def start(span):
        if span.span_id not in live:
            if span.parent_id in by_id:
                parent = start(by_id[span.parent_id])
            elif span.parent_id:
                trace = traces.setdefault(span.trace_id, random.getrandbits(127) + 1)
                parent = NonRecordingSpan(SpanContext(trace, 1, False, TraceFlags(TraceFlags.SAMPLED)))
            else:
                parent = None
            context = set_span_in_context(parent) if parent else None
            attributes = {key: _fresh(key, value, shift) for key, value in span.attributes.items()}
            tracer = provider.get_tracer(span.scope or "unnamed")
            live[span.span_id] = new = tracer.start_span(
                span.name, context, attributes=attributes, start_time=span.start + shift
            )
            for event in span.events:
                new.add_event(event.name, {key: _fresh(key, value, shift) for key, value in event.attributes.items()})
            if span.failed:
                new.set_status(Status(StatusCode.ERROR, span.status_message))
        return live[span.span_id]

    return [(start(span), span.end + shift) for span in spans]


def _fresh(key, value, shift):
    """A new string object, as a real call makes: Python caches a string's hash and its UTF-8 form."""
    if key.endswith("response.id") or key in CONVERSATION_KEYS:
        return f"{value}{shift or ''}"
    return value.encode().decode() if isinstance(value, str) else value
