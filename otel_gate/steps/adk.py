"""Google ADK's own attributes, which carry the content where it does not use the GenAI ones."""

from typing import Any

from otel_gate.steps import genai
from otel_gate.steps.messages import set_output, turns_of, with_instructions
from otel_gate.steps.span import Span
from otel_gate.steps.step import Step, Turn
from otel_gate.steps.tools import Toolbox, toolbox
from otel_gate.steps.values import as_text, parse, parse_or_keep


def read(span: Span) -> Step | None:
    attributes = span.attributes
    if "gen_ai.tool.name" in attributes or "gcp.vertex.agent.tool_call_args" in attributes:
        step = genai.tool_step(span)
        result = attributes.get("gcp.vertex.agent.tool_response")
        if step.result is None and result not in (None, "{}"):  # "{}" is what it writes with capture off
            step.arguments = parse_or_keep(attributes.get("gcp.vertex.agent.tool_call_args"))
            genai.set_result(step, result)
        return step
    step = genai.model_step(span)
    match parse(attributes.get("gcp.vertex.agent.llm_response")):
        case {"content": dict(message)} if step.text is None:
            set_output(step, turns_of([message]))
            step.read_history, step.read_tools = _history, _tools
            step.wants_json = _config(_request(span)).get("response_mime_type") == "application/json"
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
