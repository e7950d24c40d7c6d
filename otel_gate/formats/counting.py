"""Counts a request's parts before it is decoded: an empty message is two bytes on the wire, and a hundred in memory.

Each count starts from an upper bound that is taken at C speed, so ordinary requests are never walked.
"""

import re

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError

from otel_gate.formats.wire import FIXED_SIZES, LENGTH_DELIMITED, VARINT, varint

_NOT_MESSAGE_TAGS = bytes(byte for byte in range(256) if byte & 7 != LENGTH_DELIMITED)
_VALUE_WEIGHT = 1 / 8  # values are small, and one embedding has thousands
_MAX_DEPTH = 100  # protobuf's own
_UP_TO_A_BRACKET = rb'(?:"(?:[^"\\]++|\\.)*+"|[^"{\[]++)*+[{\[]'

_Inner = dict[int, tuple[float, "_Inner"]]  # by tag, the weight of each message that a message can hold, and its own


def json_exceeds(text: bytes, limit: int) -> bool:
    """Whether there are more than `limit` objects and arrays."""
    if text.count(b"{") + text.count(b"[") <= limit:
        return False
    return bool(re.match(b"(?:%b){%d}+" % (_UP_TO_A_BRACKET, limit + 1), text))


def protobuf_exceeds(data: bytes, kind: Descriptor, limit: int) -> bool:
    """Whether there are more than `limit` messages inside, each value counting as a part of one. Raises DecodeError."""
    if len(data) <= 2 * limit or len(data.translate(None, _NOT_MESSAGE_TAGS)) <= limit:
        return False
    at, end, left, inner = 0, len(data), float(limit), _inner_messages(kind, {})
    outer: list[tuple[int, _Inner]] = []
    try:
        while left >= 0 and at < len(data):
            while at >= end:
                if at > end:
                    raise DecodeError
                end, inner = outer.pop()
            tag, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
            if tag & 7 not in (VARINT, LENGTH_DELIMITED):
                at += FIXED_SIZES[tag & 7]
                continue
            number, at = (data[at], at + 1) if data[at] < 0x80 else varint(data, at)
            if tag in inner:
                outer.append((end, inner))
                end, (weight, inner) = at + number, inner[tag]
                left -= weight
                if len(outer) > _MAX_DEPTH:
                    raise DecodeError
            elif tag & 7 == LENGTH_DELIMITED:
                at += number
    except LookupError:
        raise DecodeError from None
    return left < 0


def _inner_messages(kind: Descriptor, known: dict[str, _Inner]) -> _Inner:
    """A value can hold values, so the result has cycles."""
    if kind.full_name not in known:
        inner = known[kind.full_name] = {}
        for field in kind.fields:
            if held := field.message_type:
                weight = _VALUE_WEIGHT if held.name == "AnyValue" else 1
                inner[field.number << 3 | LENGTH_DELIMITED] = weight, _inner_messages(held, known)
    return known[kind.full_name]
