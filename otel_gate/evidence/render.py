"""The evidence for one call: the planned lines of a transcript, with the steps in question numbered."""

from collections.abc import Sequence
from typing import Any

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.plan import REPEAT, Plan, plans
from otel_gate.model.conversation import Conversation, Line, Texts
from otel_gate.model.values import parse

_MAX_DEPTH = 40  # judges take 64 levels, and the evidence adds a few of its own
_QUOTED = 40  # characters of a repeated text


def evidence_of(conversation: Conversation, texts: Texts, plan: Plan) -> dict[str, Any]:
    """What many conversations share comes first, so that a prompt cache can hit."""
    lines = plan.lines
    numbers = {step: number for number, step in enumerate(plan.steps, 1)}
    names_agents = len(conversation.agents) > 1 or any(line.agent and not line.step for line in lines)
    instructions: list[str] = []
    entries: list[Any] = ["[earlier messages are left out]"] * conversation.continued
    longest: dict[str, int] = {}
    left_out = 0
    for index, line in enumerate(lines[: max(plan.shown, default=0) + 1]):
        if index not in plan.shown:
            left_out += bool(line.digest)
            continue
        if left_out:
            entries.append(f"[{left_out} messages are left out]")
            left_out = 0
        text, limit = texts[line.digest], plan.shown[index]
        if line.quoted and limit == REPEAT:
            text = "[its text is quoted whole in the model's prompt]"
        elif REPEAT < limit <= longest.get(line.digest, 0):
            text = f"[the same as above: {text[:_QUOTED]}...]"
        else:
            text, longest[line.digest] = clip(text, len(text) * limit // max(line.tokens, 1)), limit
        if line.role == "instructions" and index == len(instructions):
            instructions.append(text)
            continue
        mark = {"step": numbers[line.step]} if line.step in numbers else {}
        # A result needs its tool's name only when it does not stand straight after its one call.
        named = not (index - 1 in plan.shown and _is_only_call(lines, index - 1, line.tool))
        if line.role == "result" and (position := _position_among_like_calls(lines, index)):
            mark["for call"] = position
        entries.append(
            mark | ({"agent": line.agent} if names_agents and line.agent else {}) | _entry(line, text, named)
        )
    return ({"instructions": "\n\n".join(instructions)} if instructions else {}) | {"transcript": entries}


def evidence_for_step(conversation: Conversation, texts: Texts, step: str) -> dict[str, Any] | None:
    """None when the stored transcript is damaged."""
    try:
        return evidence_of(conversation, texts, next(plans(threads_of(conversation), [step])))
    except KeyError:
        return None


def clip(text: str, length: int) -> str:
    """Keep the start and the end, which is where conclusions and errors are."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail]}[cut {len(text) - length} characters]{text[len(text) - tail :]}"


def _is_only_call(lines: Sequence[Line], index: int, tool: str) -> bool:
    return (lines[index].role, lines[index].tool) == ("call", tool) and not (index and lines[index - 1].role == "call")


def _position_among_like_calls(lines: Sequence[Line], index: int) -> int:
    """Which of a reply's several calls of one tool this result answers, counting from 1. Otherwise 0."""
    result, calls = lines[index], list[str]()
    while index and lines[index].role in ("result", "note"):
        index -= 1
    while index >= 0 and lines[index].role == "call":
        calls[:0] = [lines[index].call_id] * (lines[index].tool == result.tool)
        index -= 1
    return calls.index(result.call_id) + 1 if calls[1:] and result.call_id in calls else 0


def _entry(line: Line, text: str, named: bool) -> dict[str, Any]:
    if line.role == "call":
        return {"call": line.tool, "arguments": _unquoted(text)}
    if line.role == "result":
        return ({"from": line.tool} if line.tool and named else {}) | {
            "error" if line.failed else "result": _unquoted(text)
        }
    return {line.role: _unquoted(text) if line.role == "note" else text}


def _unquoted(text: str) -> Any:
    """JSON inside a string would have every quotation mark escaped, and paid for."""
    value = parse(text) if text[:1] in ("{", "[") else None
    return value if isinstance(value, dict | list) and _is_shallow(value, _MAX_DEPTH) else text


def _is_shallow(value: Any, depth: int) -> bool:
    children = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(child, depth - 1) for child in children if isinstance(child, dict | list))
