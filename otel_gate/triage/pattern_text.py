"""A step's content as the text that patterns search. Apart from masking, it is what the store holds."""

from collections.abc import Sequence

import msgspec

from otel_gate.conversations.history import LONGEST_HISTORY, short_history
from otel_gate.dialects.messages import without_chunks
from otel_gate.model.escapes import without_escapes
from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.values import as_text, parse
from otel_gate.triage.patterns import call_line, message_line

MOST_BYTES = 64_000  # of a step's text, and of its calls together
MOST_CALLS = 100
MOST_MESSAGES = 1_000  # and calls, in a history

_GAP = b"\xff"  # not UTF-8, so no match reaches across it
_sorted_json = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


def lines_of_calls(calls: Sequence[Call]) -> list[bytes]:
    calls = calls[:MOST_CALLS]
    most = MOST_BYTES // (len(calls) or 1)
    return [_bounded(call_line(call.name, _arguments(call, most)), most) for call in calls]


def text_of_reply(text: str) -> bytes:
    return _bounded(_readable("assistant", text.strip(), MOST_BYTES).encode(errors="replace"), MOST_BYTES)


def continued(text: bytes, is_cut: bool) -> bytes:
    """The text with a word going on at each cut, so that `$` and `\\b` do not hold there."""
    return text.replace(_GAP, b"x" + _GAP + b"x") + (b"x" + _GAP) * is_cut


def history_to_search(step: Step) -> Sequence[Turn] | None:
    """None when it was not recorded, or is too long to read while the span's thread waits."""
    history = short_history(step) if step.kind == "model" else None
    if not history or sum([1 + len(turn.calls) for turn in history]) > MOST_MESSAGES:
        return None
    return without_chunks(history) if sum([len(turn.text) for turn in history]) <= LONGEST_HISTORY else None


def lines_of_history(history: Sequence[Turn]) -> bytes:
    lines = []
    for turn in history:
        if turn.role == "tool":
            lines.append(message_line("tool", _readable("tool", turn.text)))
            continue
        role = turn.role if turn.role in ("system", "assistant") else "user"
        if text := turn.text.strip():
            lines.append(message_line(role, _readable(role, text)))
        lines += [message_line("call", f"{call.name} {_arguments(call)}") for call in turn.calls]
    return b"".join(lines)


def _arguments(call: Call, most: int = LONGEST_HISTORY) -> str:
    if call.arguments is None or isinstance(call.arguments, str):
        return _readable("call", call.arguments or "", most)
    try:
        text = _sorted_json(call.arguments).decode()
    except (ValueError, TypeError):  # half a surrogate pair, or keys that are not text
        text = as_text(call.arguments)
    return text if len(text) > most else without_escapes(text)


def _readable(role: str, text: str, most: int = LONGEST_HISTORY) -> str:
    """JSON without spaces and escapes. That is slow, so a text that is too long to search whole stays as it is."""
    if len(text) > most:
        return text
    if role in ("call", "tool") and text[:1] in ("{", "[") and isinstance(value := parse(text), dict | list):
        text = as_text(value)
    return text if role in ("user", "assistant") and "`" in text else without_escapes(text)


def _bounded(text: bytes, most: int) -> bytes:
    """A longer text loses its middle."""
    return text if len(text) <= most else text[: most - most // 4] + _GAP + text[-(most // 4) :]
