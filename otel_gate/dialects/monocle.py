"""Monocle, which names a span's type in `span.type` and keeps content and usage in events."""

from typing import Any

from msgspec.structs import replace

from otel_gate.dialects.messages import finish_of, turns_of, with_result
from otel_gate.dialects.usage import error_of, usage_of
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.values import as_name, as_text, parse, parse_or_keep


def read(span: Span) -> Step | None:
    kind = as_name(span.attributes.get("span.type"))
    request, response = _field(span, "data.input", "input"), _field(span, "data.output", "response")
    if kind in ("retrieval", "agentic.tool.invocation", "agentic.mcp.invocation"):
        name = as_name(span.attributes.get("entity.1.name")) or span.name
        step = Step(span, "retrieval" if kind == "retrieval" else "tool", error_of(span), tool=name)
        return with_result(replace(step, arguments=parse_or_keep(request)), response)
    if kind not in ("inference", "inference.framework"):
        return Step(span, "wrapper", error_of(span))
    counts = ("prompt_tokens", "completion_tokens")
    step = Step(
        span,
        "model",
        error_of(span),
        model=as_name(span.attributes.get("entity.2.name")),
        provider=as_name(span.attributes.get("entity.1.type")).removeprefix("inference.").partition("_")[0],
        usage=usage_of({f"gen_ai.usage.{count}": _field(span, "metadata", count) for count in counts}),
        finish=finish_of(_field(span, "metadata", "finish_reason")),
        read_history=_history,
    )
    if not response or step.finish == "tool_call":  # calls are written as text, in a shape that varies
        return step
    match parse(response):
        case {"assistant": answer} | {"ai": answer}:
            response = answer
    return replace(step, text=as_text(response))


def _field(span: Span, event_name: str, key: str) -> Any:
    return next((event.attributes.get(key) for event in span.events if event.name == event_name), None)


def _history(span: Span) -> list[Turn] | None:
    """Each message is the JSON of `{role: content}`."""
    request = _field(span, "data.input", "input")
    messages = [parse(message) for message in request] if isinstance(request, list | tuple) else []
    pairs = [pair for message in messages if isinstance(message, dict) for pair in message.items()]
    return turns_of([{"role": role, "content": content} for role, content in pairs]) or None
