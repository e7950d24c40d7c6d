"""Codex. Its spans have no content, and a call's tokens follow the GenAI conventions on a span that names no model."""

from otel_gate.model.span import Span
from otel_gate.model.step import Step
from otel_gate.model.values import as_name, truth_of

# Every Rust service's spans have `busy_ns`, so the sidecar picks out Codex's by these, one of which is on an event.
MARKERS = frozenset({"wire_api", "output_length"})


def read(span: Span) -> Step | None:
    if "wire_api" in span.attributes:  # the request, which closes before the span with its tokens
        return Step(span, "wrapper", model=as_name(span.attributes.get("model")))
    for event in span.events:
        get = event.attributes.get
        if get("event.name") == "codex.tool_result":
            error = "" if truth_of(get("success")) is False else None
            return Step(span, "tool", error, tool=as_name(get("tool_name")), call_id=as_name(get("call_id")))
    return None
