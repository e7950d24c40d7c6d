"""OpenLLMetry: the GenAI conventions with envelopes around tool calls, or its older flattened messages."""

from collections.abc import Mapping
from typing import Any

from otel_gate.steps import genai
from otel_gate.steps.messages import call_of, finish_of, set_output, turns_of
from otel_gate.steps.span import Span
from otel_gate.steps.step import Call, Step, Turn
from otel_gate.steps.tools import Toolbox, toolbox
from otel_gate.steps.usage import error_of, metered
from otel_gate.steps.values import as_name, as_text, parse_or_keep


def read_entity(span: Span) -> Step | None:
    """A span with `traceloop.span.kind`: a tool, task, agent or workflow."""
    attributes = span.attributes
    if attributes["traceloop.span.kind"] != "tool":
        return genai.read(span) or Step(span, "wrapper", error_of(span))
    step = genai.tool_step(span)
    step.tool = as_name(attributes.get("gen_ai.tool.name") or attributes.get("traceloop.entity.name")) or step.tool
    step.call_id = step.call_id or as_name(attributes.get("traceloop.association.properties.lc_tool_call_id"))
    if step.result is None:
        genai.set_result(step, attributes.get("traceloop.entity.output"))
    if step.arguments is None:
        step.arguments = parse_or_keep(attributes.get("traceloop.entity.input"))
    # The envelope holds ids that differ on each call, which would hide a repeat.
    match step.arguments:
        case {"input_str": text, **envelope}:
            step.arguments = envelope.get("inputs") or text
        case {"args": positional, "kwargs": named}:
            step.arguments = [positional, named] if positional else named
    return step


def read_request(span: Span) -> Step | None:
    """A model call from before OpenLLMetry took up `gen_ai.input.messages`, or from LiteLLM's own callback."""
    attributes = span.attributes
    if attributes.get("llm.request.type") in ("embedding", "aembedding"):
        return metered(Step(span, "embedding", error_of(span)), genai.MODEL_KEYS)
    step = genai.model_step(span)
    if "gen_ai.tool.definitions" not in attributes:
        step.read_tools = _tools
    if step.text is None and not step.output_missing:
        step.finish = step.finish or finish_of(attributes.get("gen_ai.completion.0.finish_reason"))
        step.read_history = _history
        if not span.dropped:
            set_output(step, _flattened(attributes, "gen_ai.completion"))
        if not (step.text or step.calls or "gen_ai.completion.0.content" in attributes):
            step.text = None
        step.wants_json = "gen_ai.request.structured_output_schema" in attributes
    elif not step.calls and (calls := _calls_apart(attributes)):
        if span.dropped:
            step.text = None
        elif step.finish == "stop":  # the provider ran them itself, and then answered
            step.has_media = True
        else:
            step.calls = calls
    return step


def _calls_apart(attributes: Mapping[str, Any]) -> list[Call]:
    """LiteLLM leaves the calls out of the output message."""
    calls: list[Call] = []
    while name := attributes.get(f"{(at := f'gen_ai.completion.{len(calls)}.function_call')}.name"):
        calls.append(call_of({"name": name, "arguments": attributes.get(f"{at}.arguments", "")}))
    return calls


def _flattened(attributes: Mapping[str, Any], prefix: str) -> list[Turn] | None:
    messages: list[dict[str, Any]] = []
    while f"{(at := f'{prefix}.{len(messages)}')}.role" in attributes or f"{at}.content" in attributes:
        calls: list[dict[str, Any]] = []
        while f"{(call := f'{at}.tool_calls.{len(calls)}')}.name" in attributes:
            calls.append({key: attributes.get(f"{call}.{key}") for key in ("id", "name", "arguments")})
        fields = {key: attributes.get(f"{at}.{key}") for key in ("content", "tool_call_id")}
        messages.append({"role": attributes.get(f"{at}.role", "assistant"), "tool_calls": calls, **fields})
    return turns_of(messages) or None


def _history(span: Span) -> list[Turn] | None:
    return None if span.dropped else _flattened(span.attributes, "gen_ai.prompt")


def _tools(span: Span) -> Toolbox | None:
    definitions: list[str] = []
    while not span.dropped and f"{(at := f'llm.request.functions.{len(definitions)}')}.name" in span.attributes:
        fields = {key: span.attributes.get(f"{at}.{key}") for key in ("name", "description", "parameters")}
        definitions.append(as_text(fields))
    if span.scope == "litellm" and span.attributes.get("gen_ai.system") != "openai":
        definitions.append("{}")  # it lists only functions, but reports calls to the provider's own tools like theirs
    return toolbox(definitions)
