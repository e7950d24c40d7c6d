"""The Vercel AI SDK up to version 6. Version 7 follows the GenAI conventions."""

from otel_gate.steps.genai import set_result
from otel_gate.steps.messages import call_of, finish_of, turns_of, with_instructions
from otel_gate.steps.span import Span
from otel_gate.steps.step import Step, Turn
from otel_gate.steps.tools import Toolbox, toolbox
from otel_gate.steps.usage import ModelKeys, error_of, metered, usage_of
from otel_gate.steps.values import as_amount, as_name, as_text, first, parse, parse_or_keep

_MODEL_KEYS = ModelKeys(("ai.response.model", "ai.model.id"), ("ai.model.provider",))


def read(span: Span) -> Step | None:
    attributes = span.attributes
    operation = as_name(attributes["ai.operationId"])
    if operation.endswith((".doGenerate", ".doStream")):
        return _model_step(span)
    if operation == "ai.toolCall":
        step = Step(span, "tool", error_of(span), tool=as_name(attributes.get("ai.toolCall.name")))
        step.call_id = as_name(attributes.get("ai.toolCall.id"))
        step.arguments = parse_or_keep(first(attributes, ("ai.toolCall.args", "ai.toolCall.input")))
        result = first(attributes, ("ai.toolCall.result", "ai.toolCall.output"))
        # Results are JSON-encoded, strings too.
        set_result(step, parse_or_keep(result) if as_name(result).startswith('"') else result)
        return step
    if operation.endswith(".doEmbed"):
        step = metered(Step(span, "embedding", error_of(span)), _MODEL_KEYS)
        step.usage = usage_of({"ai.usage.inputTokens": as_amount(attributes.get("ai.usage.tokens"))})
        return step
    return Step(span, "wrapper", error_of(span), read_as_model=_model_step)


def _model_step(span: Span) -> Step:
    attributes = span.attributes
    step = metered(Step(span, "model", error_of(span), read_history=_history, read_tools=_tools), _MODEL_KEYS)
    step.response_id = as_name(attributes.get("ai.response.id"))
    step.finish = finish_of(attributes.get("ai.response.finishReason"))
    text = first(attributes, ("ai.response.text", "ai.response.object"))
    calls = parse(attributes.get("ai.response.toolCalls"))
    if isinstance(calls, list):
        step.calls = [call_of(call) for call in calls if isinstance(call, dict)]
        step.text = as_text(text or "")
    elif text is not None and calls is None and step.finish != "tool_call":
        step.text = as_text(text)
    elif step.usage and step.usage.output <= 1:
        # An empty answer leaves no attribute; neither does `recordOutputs: false`, but there the answer has tokens.
        step.output_missing = "ai.prompt.messages" in attributes and not span.dropped
    step.wants_json = "ai.response.object" in attributes
    return step


def _history(span: Span) -> list[Turn] | None:
    if "ai.prompt.messages" in span.attributes:
        return turns_of(span.attributes["ai.prompt.messages"])
    match parse(span.attributes.get("ai.prompt")):
        case {"prompt": str(task), **rest}:
            return with_instructions(rest.get("system"), [Turn("user", task)])
    return None


def _tools(span: Span) -> Toolbox | None:
    return toolbox(span.attributes.get("ai.prompt.tools"))
