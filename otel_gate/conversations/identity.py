"""What follows from a message's masked text: its digest, and its size in the evidence."""

from otel_gate.model.conversation import Line, Role, digest_of
from otel_gate.model.values import as_text
from otel_gate.pricing.tokens import count_tokens

_ENTRY_TOKENS = 3  # the JSON around a message in the evidence
_HAS_SECRET = "m"  # begins such a message's digest, so that the store knows when to look for a conversation's secrets


def digest_of_message(role: Role, tool: str, text: str) -> str:
    """What one agent writes, the next may read as the user's. It is one message."""
    digest = digest_of("assistant" if role == "user" else role, tool, text)
    return _HAS_SECRET + digest[1:] if "[masked:" in text else digest


def has_secrets(lines: list[Line]) -> bool:
    return any(line.digest >= _HAS_SECRET or line.alias >= _HAS_SECRET for line in lines)  # the rest are hexadecimal


def tokens_of_message(tool: str, text: str, is_json: bool) -> int:
    return count_tokens(text if is_json else as_text([text])) + len(tool) // 4 + _ENTRY_TOKENS * (1 + bool(tool))
