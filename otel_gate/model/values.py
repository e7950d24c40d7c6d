"""Reading attribute values, which may be JSON text, structured, cut short or of any type at all."""

import ast
import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

import msgspec

from otel_gate.model.long_json import parse_in_pieces
from otel_gate.model.media import without_media
from otel_gate.model.span import Span

MAX_ATTRIBUTE_LENGTH = 8_000_000
# What is parsed as a span closes is held to these, so that its thread never waits more than a few milliseconds.
MAX_QUICK_LENGTH = 2_000_000
MAX_QUICK_VALUES = 20_000
_MAX_AT_ONCE = 500_000  # longer text is parsed in pieces
_MAX_PYTHON_LENGTH = 4_000

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=lambda value: dict(value) if isinstance(value, Mapping) else str(value)).encode
_CUT_MARKS = ("...", "…", "truncated]", "truncated>", "truncated)")
_PLACEHOLDER = re.compile(
    r"[_*<\[]+(fully )?(redacted|masked|filtered|scrubbed|hidden|truncated)\b.{0,80}[_*>\]]"
    r"|__redacted__|redacted([-_ ]by.*)?|\*{3,}",
    re.IGNORECASE,
).fullmatch

# Cutting text can leave half of an emoji, which Python and JavaScript write as JSON but the decoder refuses.
_HALF_A_PAIR = re.compile(r"\\u(?i:d(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|[c-f][0-9a-f]{2}(?<!\\ud[89ab].{8})))")
_HAS_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]").search
_CLOSERS = {"{": "}", "[": "]", '"': '"'}


class Unparsed(Enum):
    NOT_JSON = 1
    OVER_LIMIT = 2


NOT_JSON, OVER_LIMIT = Unparsed


def parse(value: Any, at_once: int = _MAX_AT_ONCE) -> Any:
    """JSON text as objects, or why it could not be read. A value that is already structured is kept."""
    if not isinstance(value, str):
        return value
    if len(value) > MAX_ATTRIBUTE_LENGTH:
        return OVER_LIMIT
    try:
        return _decode(value) if len(value) <= at_once else parse_in_pieces(value)
    except ValueError:
        whole = _mended(value) if len(value) <= at_once else None  # in pieces, a half is no error
        return parse(whole, at_once) if whole else NOT_JSON
    except RecursionError:
        return OVER_LIMIT


def _mended(text: str) -> str | None:
    """With U+FFFD for each half of a surrogate pair. None when it has none, or is left open and so past mending."""
    if _CLOSERS.get(text[:1]) != text.rstrip()[-1:] or not _HAS_SURROGATE(text):
        return None
    # JSON cannot hold a raw NUL, so one stands in for each escaped backslash, which starts no escape.
    whole, halves = _HALF_A_PAIR.subn(r"\\ufffd", text.replace("\\\\", "\0"))
    return whole.replace("\0", "\\\\") if halves and "\0" not in text else None


def parse_quickly(value: Any) -> Any:
    """`parse` for what every span of its kind has read: without inline media, and under tighter limits."""
    if isinstance(value, str) and len(value) > MAX_QUICK_VALUES:
        value = without_media(value)
        if len(value) > MAX_QUICK_LENGTH or value.count(",") > MAX_QUICK_VALUES:
            return OVER_LIMIT if value[0] in '{["' else NOT_JSON
    return parse(value, MAX_QUICK_LENGTH)


def parse_or_keep(value: Any) -> Any:
    """JSON text as objects, other text as it is, and None for text that is hidden or past the limits."""
    parsed = parse_quickly(value)
    if parsed is NOT_JSON:
        return None if is_hidden(value) else without_media(value)
    return None if parsed is OVER_LIMIT else parsed


def parse_python(value: Any) -> Any:
    """`parse_or_keep` for a producer that may write Python's text for a dict; None when that cannot be read."""
    parsed = parse_or_keep(value)
    if not (isinstance(parsed, str) and parsed.startswith("{'")):
        return parsed
    try:
        return parse(as_text(ast.literal_eval(parsed))) if len(parsed) < _MAX_PYTHON_LENGTH else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def is_hidden(text: str) -> bool:
    """Whether this is only the mark that a logger leaves in place of content, such as `[REDACTED]`."""
    return len(text) < 100 and text[:1] in "_*<[rR" and _PLACEHOLDER(text) is not None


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
