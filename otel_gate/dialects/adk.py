"""Google ADK's own attributes, which carry the content where it does not use the GenAI ones."""

from typing import Any

from msgspec.structs import replace

from otel_gate.dialects import genai
from otel_gate.dialects.messages import turns_of, with_instructions, with_output, with_result
from otel_gate.dialects.tools import toolbox
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.tools import Toolbox
from otel_gate.model.values import as_text, parse, parse_or_keep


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
    match parse(attributes.get("gcp.vertex.agent.llm_response")):
        case {"content": dict(message)} if step.text is None:
            wants_json = _config(_request(span)).get("response_mime_type") == "application/json"
            step = replace(step, read_history=_history, read_tools=_tools, wants_json=wants_json)
            return with_output(step, turns_of([message]))
    return step


def _request(span: Span) -> dict[str, Any]:
    request = parse(span.attributes.get("gcp.vertex.agent.llm_request"))
    return request if isinstance(request, dict) else {}


def _config(request: dict[str, Any]) -> dict[str, Any]:
    config = request.get("config")
    return config if isinstance(config, dict) else {}


def _history(span: Span) -> list[Turn] | None:
    request = _request(span)
    return with_instructions(_config(request).get("system_instruction"), turns_of(request.get("contents")))


def _tools(span: Span) -> Toolbox | None:
    tools = _config(_request(span)).get("tools")
    return toolbox(as_text(tools)) if tools else None
