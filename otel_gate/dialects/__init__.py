"""Span in, Step out: one file a dialect."""

from otel_gate.dialects import adk, declared, genai, monocle, openinference, openllmetry, vercel
from otel_gate.model.span import Span
from otel_gate.model.step import Step

# An attribute that marks a dialect, and its reader. The first that a span has wins.
DIALECTS = {
    "openinference.span.kind": openinference.read,
    "ai.operationId": vercel.read,
    "traceloop.span.kind": openllmetry.read_entity,
    "llm.request.type": openllmetry.read_request,
    "gen_ai.completion.0.role": openllmetry.read_request,
    "gcp.vertex.agent.llm_request": adk.read,
    "gen_ai.operation.name": genai.read,
    "gen_ai.request.model": genai.read,
    "gen_ai.tool.name": genai.read,
    "monocle_apptrace.version": monocle.read,
}
# A span with none of these is no business of the gate's.
MARKERS = frozenset(DIALECTS) | declared.FACTS


def read_step(span: Span) -> Step | None:
    attributes = span.attributes
    step = None
    for marker, read in DIALECTS.items():
        if marker in attributes:
            step = read(span)
            break
    return step if attributes.keys().isdisjoint(declared.FACTS) else declared.add_facts(span, step)
