"""Reading attribute values, which may be JSON text, structured, cut short or of any type at all."""

import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import msgspec

from otel_gate.model.span import Span

MAX_ATTRIBUTE_LENGTH = 8_000_000

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=lambda value: dict(value) if isinstance(value, Mapping) else str(value)).encode
_CUT_MARKS = ("...", "…", "truncated]", "truncated>", "truncated)")


class Unparsed(Enum):
    NOT_JSON = 1
    OVER_LIMIT = 2


NOT_JSON, OVER_LIMIT = Unparsed


def parse(value: Any) -> Any:
    """JSON text as objects, or why it could not be read. A value that is already structured is kept."""
    if not isinstance(value, str):
        return value
    if len(value) > MAX_ATTRIBUTE_LENGTH:
        return OVER_LIMIT
    try:
        return _decode(value)
    except ValueError:
        return NOT_JSON
    except RecursionError:
        return OVER_LIMIT


def parse_or_keep(value: Any) -> Any:
    """JSON text as objects, other text as it is, and None for text past the limits."""
    parsed = parse(value)
    return value if parsed is NOT_JSON else None if parsed is OVER_LIMIT else parsed


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return _encode(value).decode()
    except (ValueError, TypeError):  # half a surrogate pair
        return ascii(value)


def as_name(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_amount(value: Any) -> float | None:
    """A count or a price, which some producers write as text."""
    if value is None or isinstance(value, bool):
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None


def truth_of(value: Any) -> bool | None:
    """A flag, which some producers write as text."""
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.strip().lower())
    return value if isinstance(value, bool) else None


def first(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in attributes:
            return attributes[key]
    return None


def may_be_cut(text: str, span: Span) -> bool:
    """Whether a length limit may have shortened this attribute value.

    OTLP does not record that. But limits are round numbers, and leave all long values the same length.
    """
    length = len(text)
    if text[:1] in ("{", "[") and not is_left_open(text):
        return False
    if length == span.length_limit or text.endswith(_CUT_MARKS):
        return True
    if length < 32:
        return False
    long_values = {value for value in span.attributes.values() if isinstance(value, str) and len(value) >= length}
    if not long_values or max(map(len, long_values)) > length:
        return False
    return len(long_values) > 1 or length % 50 == 0 or length.bit_count() == 1 or length % 1024 in (0, 1023)


def is_left_open(text: str) -> bool:
    return text.count("{") + text.count("[") > text.count("}") + text.count("]")
