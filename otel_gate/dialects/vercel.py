"""The Vercel AI SDK up to version 6. Version 7 follows the GenAI conventions."""

from msgspec.structs import replace

from otel_gate.dialects.finishes import finish_of
from otel_gate.dialects.messages import MOST_PARTS, call_of, turns_of, with_instructions, with_output
from otel_gate.dialects.steps import ModelKeys, error_of, metered, tool_call
from otel_gate.dialects.tools import toolbox
from otel_gate.dialects.usage import usage_in, usage_of
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.tools import Toolbox
from otel_gate.model.usage import Usage
from otel_gate.model.values import as_amount, as_name, as_text, first, parse, parse_quickly

_MODEL_KEYS = ModelKeys(("ai.response.model", "ai.model.id"), ("ai.model.provider",))
_V6 = "ai.usage.inputTokenDetails.noCacheTokens"


def read(span: Span) -> Step | None:
    attributes = span.attributes
    operation = as_name(attributes["ai.operationId"])
    if operation.endswith((".doGenerate", ".doStream")):
        return _model_step(span)
    if operation == "ai.toolCall":
        name, call_id = as_name(attributes.get("ai.toolCall.name")), as_name(attributes.get("ai.toolCall.id"))
        arguments = first(attributes, ("ai.toolCall.args", "ai.toolCall.input"))
        result = first(attributes, ("ai.toolCall.result", "ai.toolCall.output"))
        return tool_call(span, "tool", name, arguments, result, call_id=call_id)
    if operation.endswith(".doEmbed"):
        usage = usage_of({"ai.usage.inputTokens": as_amount(attributes.get("ai.usage.tokens"))})
        return replace(metered(span, "embedding", _MODEL_KEYS), usage=usage)
    return Step(span, "wrapper", error_of(span), read_as_model=_model_step)


def _model_step(span: Span) -> Step:
    attributes = span.attributes
    step = metered(
        span,
        "model",
        _MODEL_KEYS,
        response_id=as_name(attributes.get("ai.response.id")),
        finish=finish_of(attributes.get("ai.response.finishReason")),
        wants_json="ai.response.object" in attributes,
        read_history=_history,
        read_tools=_tools,
    )
    if step.usage and "ai.response.providerMetadata" in attributes:
        step = replace(step, usage=_usage(span, step))
    text = first(attributes, ("ai.response.text", "ai.response.object"))
    calls = parse_quickly(attributes.get("ai.response.toolCalls"))
    if isinstance(calls, list) and len(calls) <= MOST_PARTS:
        return replace(step, text=as_text(text or ""), calls=[call_of(c) for c in calls if isinstance(c, dict)])
    if text is not None and calls is None and step.finish != "tool_call":
        return with_output(step, [Turn("assistant", as_text(text))])
    if step.usage and step.usage.output <= 1:
        # An empty answer leaves no attribute; neither does `recordOutputs: false`, but there the answer has tokens.
        return replace(step, output_missing="ai.prompt.messages" in attributes and not span.dropped)
    return step


def _usage(span: Span, step: Step) -> Usage | None:
    """Before version 6, the counts are each provider's own, and what they leave out is in its metadata."""
    attributes, usage = span.attributes, step.usage
    metadata = parse_quickly(attributes["ai.response.providerMetadata"])
    match metadata:
        case {"anthropic": {"usage": dict(own)}} | {"google": {"usageMetadata": dict(own)}}:
            whole = usage_in(own, step.model)
            # While streaming, Anthropic's object is the one from before the first token.
            return replace(whole, output=max(whole.output, usage.output)) if whole and usage else usage
        case {"vertex": {"usageMetadata": dict(own)}}:
            return usage_in(own, step.model) or usage
        case _ if as_name(attributes.get("ai.request.headers.user-agent")).startswith("ai/6") or _V6 in attributes:
            return usage
        case {"bedrock": {"usage": dict(own)}} | {"anthropic": dict(own)}:
            return usage_of(attributes, step.model, own, cache_apart=True)
        case {"openai": dict(own)} | {"deepseek": dict(own)}:
            return usage_of(attributes, step.model, own)
    return usage


def _history(span: Span) -> list[Turn] | None:
    if "ai.prompt.messages" in span.attributes:
        return turns_of(span.attributes["ai.prompt.messages"])
    match parse(span.attributes.get("ai.prompt")):
        case {"prompt": str(task), **rest}:
            return with_instructions(rest.get("system"), [Turn("user", task)])
    return None


def _tools(span: Span) -> Toolbox | None:
    return toolbox(span.attributes.get("ai.prompt.tools"))
