"""Genkit, in which models, tools and retrievers are all actions with a JSON input and output."""

from msgspec.structs import replace

from otel_gate.dialects import payloads
from otel_gate.dialects.steps import error_of, tool_call
from otel_gate.model.span import Span
from otel_gate.model.step import Step, StepKind, Turn
from otel_gate.model.tools import Toolbox
from otel_gate.model.values import as_name

_TOOL_KINDS: dict[str, StepKind] = {
    "tool": "tool",
    "tool.v2": "tool",
    "retriever": "retrieval",
    "reranker": "retrieval",
}


def read(span: Span) -> Step:
    get = span.attributes.get
    if "genkit:metadata:interrupt" in span.attributes:
        return Step(span, "wrapper")  # it runs again when the flow resumes
    if get("genkit:state") == "error":
        span = replace(span, failed=True)
    kind, name = as_name(get("genkit:metadata:subtype")), as_name(get("genkit:name")) or span.name
    if kind in _TOOL_KINDS:
        return tool_call(span, _TOOL_KINDS[kind], name, get("genkit:input"), get("genkit:output"))
    if kind not in ("model", "embedder"):
        return Step(span, "wrapper", error_of(span))
    plugin, _, model = name.partition("/") if "/" in name else ("", "", name)
    if kind == "embedder":
        return Step(span, "embedding", error_of(span), model, plugin)
    step = Step(span, "model", error_of(span), model, plugin, read_history=_history, read_tools=_tools)
    return payloads.with_request(payloads.with_response(step, get("genkit:output")), get("genkit:input"))


def _history(span: Span) -> list[Turn] | None:
    return payloads.history_in(span.attributes.get("genkit:input"))


def _tools(span: Span) -> Toolbox | None:
    return payloads.tools_in(span.attributes.get("genkit:input"))
