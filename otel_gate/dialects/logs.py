"""Content in GenAI log records, and a copy of its span that holds it where the dialects look.

    details event       gen_ai.client.inference.operation.details, with the attributes that a span would have
    per-message events  gen_ai.ROLE.message for each input and gen_ai.choice for each output, with it in the body
    AgentCore's         one record a span; see agentcore.py

A `*_ref` attribute names content that is stored elsewhere, and is never followed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from otel_gate.dialects import agentcore
from otel_gate.model.conversation import digest_of
from otel_gate.model.log_record import ContentPart, LogRecord, is_agentcore
from otel_gate.model.span import JUDGE_TRACE_PREFIX, Span
from otel_gate.model.step import Step
from otel_gate.model.values import as_name, as_text, parse_quickly

_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_ATTRIBUTES = (_INPUT, _OUTPUT, "gen_ai.system_instructions", "gen_ai.tool.definitions")
# With content off, messages and choices are still sent, with at most their ids and their calls' names. They are bare.
_MESSAGE, _BARE_MESSAGE, _CHOICE, _MOVED = "message", "bare message", "choice", "moved"


def parts_of(record: LogRecord) -> Iterator[ContentPart]:
    """As text, which costs little to make and cannot be changed by the program that logged it."""
    name, body = record.name, record.body
    if not (record.trace_id and record.span_id) or record.trace_id.startswith(JUDGE_TRACE_PREFIX):
        return
    if name == _DETAILS_EVENT:
        for key in _ATTRIBUTES:
            if (value := record.attributes.get(key)) is not None:
                yield ContentPart(key, as_text(value), record.time)
    elif is_agentcore(body):
        yield ContentPart(_MOVED, as_text(body), record.time)
    elif not (isinstance(body := parse_quickly(body), Mapping) and body):
        return
    elif name == "gen_ai.choice":
        if not body.get("index"):  # the others are alternatives to the first
            message = _message("assistant", body.get("message") or body) | {"finish_reason": body.get("finish_reason")}
            yield ContentPart(_CHOICE, as_text([message]), record.time)
    elif name.startswith("gen_ai.") and name.endswith(".message"):
        message = _message(name.removeprefix("gen_ai.").removesuffix(".message"), body)
        is_bare = not (message.get("content") or message.get("parts")) or message.get("content") == "<elided>"
        yield ContentPart(_BARE_MESSAGE if is_bare else _MESSAGE, as_text(message), record.time)


def named_parts(records: Iterable[LogRecord]) -> Iterator[tuple[LogRecord, ContentPart]]:
    """For one request or file that may come again. Equal messages can have one time, so they are also numbered."""
    by_span = defaultdict[str, Counter[str]](Counter)
    for record in records:
        seen = by_span[record.span_id]
        for part in parts_of(record):
            seen[digest := digest_of(record.span_id, str(part.time), part.kind, part.text)] += 1
            yield record, replace(part, id=f"{digest}-{seen[digest]}")
            if part.kind not in (_MESSAGE, _BARE_MESSAGE):  # the call's messages have ended, so any more are a resend
                seen.clear()


def with_content(span: Span, parts: Sequence[ContentPart]) -> Span | None:
    """None until both the input and the output have come, as half of a call would look like a fault in it."""
    found: dict[str, str] = {}
    messages = []
    for part in sorted(parts, key=attrgetter("time")):
        found[part.kind] = part.text
        if part.kind in (_MESSAGE, _BARE_MESSAGE):
            messages.append(part.text)
    if _MOVED in found:
        return agentcore.restored(span, parse_quickly(found[_MOVED]))
    added = {key: found[key] for key in _ATTRIBUTES if key in found}
    if _MESSAGE in found:
        added = {_INPUT: f"[{','.join(messages)}]"} | ({_OUTPUT: found[_CHOICE]} if _CHOICE in found else {}) | added
    attributes = added | dict(span.attributes)
    is_whole = _INPUT in attributes and (_OUTPUT in attributes or span.failed)
    return replace(span, attributes=attributes) if is_whole else None


def lacks_content(step: Step) -> bool:
    """Whether log records could yet say what this step wrote or returned."""
    if step.error is not None or step.stands_in:
        return False
    if step.kind == "model":
        return step.text is None and not step.calls
    return step.kind == "tool" and step.result is None


def _message(role: str, body: Any) -> dict[str, Any]:
    if not isinstance(body, Mapping):
        return {"role": role, "content": body}
    content = body.get("content")
    if isinstance(content, Mapping) and "parts" in content:  # ADK logs Gemini's own form
        return {"role": as_name(content.get("role")) or role, "parts": content["parts"]}
    message = {"role": as_name(body.get("role")) or role, "content": content, "tool_calls": body.get("tool_calls")}
    return {key: value for key, value in (message | {"tool_call_id": body.get("id")}).items() if value is not None}
