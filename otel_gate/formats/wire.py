"""Finds and edits fields in serialised protobuf, leaving every other byte as it is."""

from collections import defaultdict
from collections.abc import Iterable

from google.protobuf.message import DecodeError
from msgspec import Struct

VARINT, LENGTH_DELIMITED = 0, 2
FIXED_SIZES = {1: 8, 5: 4}


class Field(Struct, eq=False, gc=False):
    """Where a message stands: its length at `length_at`, then its content from `start` to `end`."""

    outer: "Field | None"
    length_at: int
    start: int
    end: int


FieldEdit = tuple[Field, int, bytes]  # the field's content is kept up to this place, and these bytes follow


def fields(data: bytes, number: int, outer: Field | None = None) -> list[Field]:
    """The messages with this field number, directly inside `outer` or else the whole. Raises DecodeError."""
    at, end = (outer.start, outer.end) if outer else (0, len(data))
    found = []
    try:
        while at < end:
            tag, length_at = varint(data, at)
            if tag & 7 == LENGTH_DELIMITED:
                length, start = varint(data, length_at)
                at = start + length
                if tag >> 3 == number:
                    found.append(Field(outer, length_at, start, at))
            else:
                at = varint(data, length_at)[1] if tag & 7 == VARINT else length_at + FIXED_SIZES[tag & 7]
    except LookupError:
        raise DecodeError from None
    return found


def changed(data: bytes, changes: Iterable[FieldEdit]) -> bytes:
    """With the changes, which are to fields of one depth, and with the lengths around them put right."""
    edits, growth = [], {}
    for field, kept_to, tail in changes:
        edits.append((kept_to, field.end, tail))
        growth[field] = kept_to + len(tail) - field.end
    while growth:
        outer_growth: dict[Field, int] = defaultdict(int)
        for field, more in growth.items():
            length = encoded_varint(field.end - field.start + more)
            edits.append((field.length_at, field.start, length))
            if field.outer:
                outer_growth[field.outer] += more + len(length) - (field.start - field.length_at)
        growth = outer_growth
    pieces: list[bytes | memoryview] = []
    view, done = memoryview(data), 0
    for start, end, new in sorted(edits):
        pieces += view[done:start], new
        done = end
    return b"".join([*pieces, view[done:]]) if edits else data


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where it ends."""
    if (value := data[at]) < 0x80:
        return value, at + 1
    value &= 0x7F
    for index in range(1, 10):
        value |= (data[at + index] & 0x7F) << 7 * index
        if data[at + index] < 0x80:
            return value, at + index + 1
    raise DecodeError


def encoded_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
