"""A stored conversation as people and other programs read it: every message whole, in order."""

from otel_gate.model.batch import Message
from otel_gate.model.conversation import Conversation, Texts

DAMAGED = "[the stored text is damaged]"


def messages_of(conversation: Conversation, texts: Texts) -> list[Message]:
    """A step that has no content is a message with no text."""
    return [Message(line, texts.get(line.digest, DAMAGED) if line.digest else "") for line in conversation.lines]


def start_of(messages: list[Message], step: str, length: int) -> str:
    """The start of what a step wrote or returned, on one line."""
    own = [message for message in messages if message.line.step == step]
    parts = (f"{each.line.tool}({each.text[:length]})" if each.line.role == "call" else each.text for each in own)
    return shortened(" ".join(part[: 4 * length] for part in parts), length)


def shortened(text: str, length: int) -> str:
    text = " ".join(text[: 4 * length].split())
    return text if len(text) <= length else text[: length - 1] + "…"
