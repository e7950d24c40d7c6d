"""The evidence for one call: the planned lines of a transcript, with the agent's steps numbered."""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.plan import REPEAT, Plan, plans
from otel_gate.model.conversation import BY_AGENT, Conversation, Line, Texts
from otel_gate.model.values import parse

_MAX_DEPTH = 40  # judges take 64 levels, and the evidence adds a few of its own
_QUOTED = 40  # characters of a repeated text


class Evidence(NamedTuple):
    state: dict[str, Any]
    numbers: dict[str, int]  # of the steps shown, by id and in order. A tool's own step has the number of its call.
    jobs: list[str]  # the ids of the steps that the call is for
    numbers_results: bool = False  # an audit asks about a tool's result itself


NO_EVIDENCE = Evidence({}, {"": 1}, [""])


def evidence_of(conversation: Conversation, texts: Texts, plan: Plan, is_over: bool = True) -> Evidence:
    """What many conversations share comes first, so that a prompt cache can hit."""
    lines = plan.lines
    audited = {step.id for step in conversation.steps if step.verdict != "UNCERTAIN"}.intersection(plan.steps)
    numbers, marks = _numbered(plan, audited)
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
        mark = {"step": marks[index]} if index in marks else {}
        # A result needs its tool's name only when it does not stand straight after its one call.
        named = not (index - 1 in plan.shown and _is_only_call(lines, index - 1, line.tool))
        if line.role == "result" and (position := _position_among_like_calls(lines, index)):
            mark["for call"] = position
        entries.append(
            mark | ({"agent": line.agent} if names_agents and line.agent else {}) | _entry(line, text, named)
        )
    if len(lines) - 1 not in plan.shown and lines[-1].digest:
        entries.append("[later messages are left out]")
    else:
        entries.append("[the run ended here]" if is_over else "[the run is still going]")
    state = ({"instructions": "\n\n".join(instructions)} if instructions else {}) | {"transcript": entries}
    return Evidence(state, numbers, plan.steps, any(line.role == "result" and line.step in audited for line in lines))


def evidence_for_step(conversation: Conversation, texts: Texts, step: str) -> dict[str, Any] | None:
    """None when the stored transcript is damaged."""
    try:
        return evidence_of(conversation, texts, next(plans(threads_of(conversation), [step]))).state
    except KeyError:
        return None


def clip(text: str, length: int) -> str:
    """Keep the start and the end, which is where conclusions and errors are."""
    if len(text) <= length:
        return text
    tail = length // 4
    return f"{text[: length - tail]}[cut {len(text) - length} characters]{text[len(text) - tail :]}"


def _numbered(plan: Plan, audited: set[str]) -> tuple[dict[str, int], dict[int, int]]:
    """Each step's number, and the number that each line bears. A result bears one only if no call can."""
    lines, jobs, numbers, marks = plan.lines, set(plan.steps), dict[str, int](), dict[int, int]()
    tool_steps = {line.call_id: line.step for line in lines if line.role == "result" and line.step not in audited}
    next_number = count(1)
    for index, line in enumerate(lines):
        # Where only the tool was traced, its step stands for the call.
        step = line.step or (tool_steps.get(line.call_id, "") if line.role == "call" else "")
        if not step or (index not in plan.shown and step not in jobs):
            continue
        if step not in numbers:
            call = _call_of(lines, index) if line.role == "result" and step not in audited else None
            if call in marks:
                numbers[step] = marks[call]
            elif line.role != "result" or step in jobs:
                numbers[step] = marks[index] = next(next_number)
        elif line.role != "result":
            marks[index] = numbers[step]
    return numbers, marks


def _call_of(lines: Sequence[Line], index: int) -> int | None:
    result = lines[index]
    while index and lines[index].role in ("result", "note"):
        index -= 1
    last = index
    while index >= 0 and lines[index].role == "call":
        if lines[index].call_id == result.call_id:
            return index
        index -= 1
    return last if lines[last].role in BY_AGENT else None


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
