"""A stored conversation as people and other programs read it: every message whole, in order."""

from collections.abc import Iterator

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.offered import names_tools, restated
from otel_gate.model.batch import Message
from otel_gate.model.conversation import Conversation, Line, Texts

DAMAGED = "[the stored text is damaged]"


def messages_of(conversation: Conversation, texts: Texts) -> list[Message]:
    """Thread after thread, each from where it leaves those before it."""
    return [message for messages in messages_by_thread(conversation, texts) for message in messages]


def messages_by_thread(conversation: Conversation, texts: Texts) -> Iterator[list[Message]]:
    given = set[str]()
    for thread in threads_of(conversation):
        start = max((place + 1 for place, line in enumerate(thread) if line.step in given), default=0)
        given.update(line.step for line in thread if line.step)
        yield messages_in(thread[start:], texts)


def messages_in(lines: list[Line], texts: Texts) -> list[Message]:
    """A step that has no content is a message with no text. The list of tools is no message."""
    again = restated(lines)
    lines = [line for place, line in enumerate(lines) if place not in again and not names_tools(line)]
    return [Message(line, texts.get(line.digest, DAMAGED) if line.digest else "") for line in lines]


def start_of(messages: list[Message], step: str, length: int) -> str:
    """The start of what a step wrote or returned, on one line."""
    own = [message for message in messages if message.line.step == step]
    parts = (f"{each.line.tool}({each.text[:length]})" if each.line.role == "call" else each.text for each in own)
    return shortened(" ".join(part[: 4 * length] for part in parts), length)


def shortened(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else text[: length - 1] + "…"
