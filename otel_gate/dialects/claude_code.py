"""Claude Code."""

from msgspec.structs import replace

from otel_gate.dialects import genai
from otel_gate.dialects.usage import usage_of
from otel_gate.model.span import Span
from otel_gate.model.step import Step


def read(span: Span) -> Step | None:
    step = genai.model_step(span)
    return replace(step, usage=usage_of({}, step.model, span.attributes, cache_apart=True))
