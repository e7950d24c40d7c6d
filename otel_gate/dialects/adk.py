"""Google ADK's own attributes, which carry the content where it does not use the GenAI ones."""

from msgspec.structs import replace

from otel_gate.dialects import genai, payloads
from otel_gate.dialects.results import with_result
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.tools import Toolbox
from otel_gate.model.values import parse_or_keep

_REQUEST = "gcp.vertex.agent.llm_request"


def read(span: Span) -> Step | None:
    attributes = span.attributes
    if "gen_ai.tool.name" in attributes or "gcp.vertex.agent.tool_call_args" in attributes:
        step = genai.tool_step(span)
        result = attributes.get("gcp.vertex.agent.tool_response")
        if step.result is None and result not in (None, "{}"):  # "{}" is what it writes with capture off
            arguments = parse_or_keep(attributes.get("gcp.vertex.agent.tool_call_args"))
            return with_result(replace(step, arguments=arguments), result)
        return step
    step = genai.model_step(span)
    if step.text is not None:
        return step
    step = payloads.with_response(step, attributes.get("gcp.vertex.agent.llm_response"))
    if step.text is None:
        return step
    return payloads.with_request(replace(step, read_history=_history, read_tools=_tools), attributes[_REQUEST])


def _history(span: Span) -> list[Turn] | None:
    return payloads.history_in(span.attributes[_REQUEST])


def _tools(span: Span) -> Toolbox | None:
    return payloads.tools_in(span.attributes[_REQUEST])
