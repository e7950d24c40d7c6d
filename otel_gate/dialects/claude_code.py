"""Claude Code, and the Agent SDK that runs it."""

from typing import Any

from msgspec.structs import replace

from otel_gate.dialects import genai
from otel_gate.dialects.messages import with_output
from otel_gate.dialects.results import with_result
from otel_gate.dialects.steps import error_of, event_of
from otel_gate.dialects.usage import counts_in, from_counts
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.values import as_amount, as_name, first, parse_or_keep, truth_of

_ARGUMENTS = {"file_path": "file_path", "full_command": "command"}


def read(span: Span) -> Step | None:
    if not span.name.startswith("claude_code."):
        return None
    get = span.attributes.get
    if truth_of(get("success")) is False:
        span = replace(span, failed=True, status_message=span.status_message or as_name(get("error")))
    if get("span.type") == "llm_request":
        return _model_step(span)
    if get("span.type") == "tool":
        return _tool_step(span)
    # A tool's failure is only on the `tool.execution` span inside its own.
    return Step(span, "wrapper", error_of(span), in_tool=get("span.type") == "tool.execution")


def _model_step(span: Span) -> Step:
    get = span.attributes.get
    step, counts = genai.model_step(span), counts_in(span.attributes)
    if get("cache_ttl") == "1h" and "cache_write" in counts:
        counts["cache_write_1h_tokens"] = counts["cache_write"]
    usage = from_counts(counts, cache_apart=True) or step.usage
    step = replace(
        step, model=step.model or as_name(get("model")), usage=usage, cost=as_amount(get("cost_usd")) or None
    )
    if truth_of(get("response.has_tool_call")):  # the calls themselves are never recorded
        return replace(step, read_history=_latest_request)
    text = as_name(get("response.model_output"))
    return with_output(step, [Turn("assistant", text)]) if text else step


def _latest_request(span: Span) -> list[Turn] | None:
    """A span has only the messages that are new since the last call."""
    new = as_name(span.attributes.get("new_context"))
    return [Turn("user", new.removeprefix("[USER]\n"))] if new.startswith("[USER]\n") else None


def _tool_step(span: Span) -> Step:
    attributes = span.attributes
    named = {name: attributes[key] for key, name in _ARGUMENTS.items() if key in attributes}
    arguments = parse_or_keep(_without_heading(attributes.get("tool_input"))) or named or None
    result = first(event_of(span, "tool.output"), ("output", "content", "diff"))
    name = as_name(attributes.get("tool_name") or attributes.get("gen_ai.tool.name"))
    call_id = as_name(first(attributes, ("gen_ai.tool.call.id", "tool_use_id")))
    step = Step(span, "tool", error_of(span), tool=name, call_id=call_id, arguments=arguments)
    return with_result(step, _without_heading(attributes.get("new_context")) if result is None else result)


def _without_heading(text: Any) -> str | None:
    return as_name(text).partition("]\n")[2] or None
