"""A stored conversation as people and other programs read it: every message whole, in order."""

from collections.abc import Iterator
from typing import Any

from otel_gate.model.batch import Message
from otel_gate.model.conversation import Conversation, Line, Role, Texts
from otel_gate.model.values import as_text, parse

DAMAGED = "[the stored text is damaged]"
_OLD_ROLES: dict[str, Role] = {
    "instructions": "instructions",
    "task": "user",
    "user": "user",
    "assistant": "assistant",
    "says": "assistant",
    "result": "result",
}


def messages_of(conversation: Conversation, texts: Texts) -> list[Message]:
    """A step that has no content is a message with no text."""
    messages = [Message(line, texts.get(line.digest, DAMAGED) if line.digest else "") for line in conversation.lines]
    if conversation.migrated and isinstance(evidence := parse(messages[0].text), dict):
        step, history = evidence.pop("step", {}), evidence.pop("history", [])
        earlier = [message for entry in (evidence, *history) for message in _from_format_1(entry, "")]
        own = messages[0].line.step
        return earlier + (list(_from_format_1(step, own)) or [Message(Line("", "note", step=own), "")])
    return messages


def start_of(messages: list[Message], step: str, length: int) -> str:
    """The start of what a step wrote or returned, on one line."""
    own = [message for message in messages if message.line.step == step]
    parts = (f"{each.line.tool}({each.text[:length]})" if each.line.role == "call" else each.text for each in own)
    return shortened(" ".join(part[: 4 * length] for part in parts), length)


def shortened(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else text[: length - 1] + "…"


def _from_format_1(entry: Any, step: str) -> Iterator[Message]:
    """An entry of a format 1 job's evidence: a mark where turns were cut, or the parts of one turn by name."""
    parts = dict(entry) if isinstance(entry, dict) else {"": entry}
    tool = str(parts.pop("tool", ""))
    for name, value in parts.items():
        if name == "calls":
            yield from (message for call in value for message in _from_format_1(call, step))
        elif name == "arguments":
            yield Message(Line("", "call", step=step, tool=tool), as_text(value))
        elif name in _OLD_ROLES or (name == "error" and tool):
            line = Line("", _OLD_ROLES.get(name, "result"), step=step, tool=tool, failed=name == "error")
            yield Message(line, as_text(value))
        else:
            yield Message(Line("", "note", step=step), as_text({name: value} if name else value))
