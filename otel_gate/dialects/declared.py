"""Facts that the user declares, as `gate.*` attributes or in a flat record."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from otel_gate.dialects.steps import error_of
from otel_gate.model.span import FlatRecord, Span
from otel_gate.model.step import Step
from otel_gate.model.values import NOT_JSON, OVER_LIMIT, as_amount, as_text, may_be_cut, parse, truth_of

FACTS = frozenset(f"gate.{name}" for name in ("claimed_tool", "called_tools", "args_hash", "status", "output", "cost"))


def add_facts(span: Span, step: Step | None) -> Step:
    """Add a span's declared facts to what its dialect said, if it has one."""
    attributes = span.attributes
    if step is None or step.kind == "wrapper":
        step = Step(span, "declared", error_of(span), stands_in=step is not None)
    if (cost := as_amount(attributes.get("gate.cost"))) is not None:
        step = replace(step, cost=cost)
    named = {key.removeprefix("gate."): attributes[key] for key in FACTS if key in attributes and key != "gate.cost"}
    return replace(step, facts=_tidied(FlatRecord(**named), span)) if named or step.kind == "declared" else step


def record_step(record: FlatRecord) -> Step:
    trace_id, span_id = record.trace_id, record.span_id
    span = Span("" if trace_id is None else str(trace_id), "" if span_id is None else str(span_id))
    return Step(
        span, "declared", cost=None if record.cost is None else as_amount(record.cost), facts=_tidied(record, span)
    )


def _tidied(facts: FlatRecord, span: Span) -> FlatRecord:
    """Turn what was typed as text into the values that it stands for."""
    output = facts.output
    if type(text := output) is str:
        output = parse(text)
        unreadable = output is OVER_LIMIT or (output is NOT_JSON and text[:1] == "{" and may_be_cut(text, span))
        facts.output = output = ... if unreadable else text.strip() if output is NOT_JSON else output
    if type(output) is dict and type(output.get("ok")) is str:
        facts.output = output | {"ok": truth_of(output["ok"])}
    if type(facts.claimed_tool) is str:
        facts.claimed_tool = facts.claimed_tool.strip()
    if type(facts.called_tools) is not list and facts.called_tools is not None:
        facts.called_tools = _names(facts.called_tools)
    if type(facts.status) is not int and facts.status is not None:
        status = str(facts.status).strip().lower()
        code = as_amount(status.partition(" ")[0])  # "200", "404 Not Found"
        facts.status = status if code is None else int(code)
    return facts


def _names(tools: Any) -> list[str]:
    """A sequence, its JSON, or names with commas between them."""
    if isinstance(tools, str) and tools.lstrip().startswith("["):
        parsed = parse(tools)
        tools = parsed if isinstance(parsed, list) else tools.strip(" []").replace("'", "")
    if isinstance(tools, str):
        return [name.strip() for name in tools.split(",") if name.strip()]
    return [as_text(name) for name in tools] if isinstance(tools, Sequence) else [as_text(tools)]
