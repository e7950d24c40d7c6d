"""Flat records: one step's declared facts a line."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from otel_gate.formats.fields import LOG_FIELDS, folded
from otel_gate.model.span import FlatRecord

_MOST = 10**15
_NUMERAL = r"^\s*\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](-[0-9]+|\+?[0-9]{1,2}))?\s*$"
_FIELDS = frozenset(FlatRecord.__struct_fields__)
_OWN_FACTS = frozenset(("claimed_tool", "called_tools", "args_hash"))
_COMMON_FACTS = frozenset(("status", "output", "cost"))
_FOREIGN = LOG_FIELDS | {"attributes", "spanattributes", "runtype", "spankind", "parentspanid"}
_SHAPES = {
    "span_id": "a string or a number",
    "trace_id": "a string or a number",
    "claimed_tool": "a string",
    "called_tools": "a list of strings",
    "args_hash": "a string or a number",
    "status": "a number or a string",
    "cost": "a finite number that is not negative",
}


class _Checked(FlatRecord, gc=False):
    """A FlatRecord whose shapes the decoder checks, while the line is still known."""

    span_id: str | int | float | None = None
    trace_id: str | int | float | None = None
    claimed_tool: str | None = None
    called_tools: list[str] | str | None = None
    args_hash: str | int | float | None = None
    status: str | int | float | bool | None = None
    cost: (
        Annotated[int, Meta(ge=0, le=_MOST)]
        | Annotated[float, Meta(ge=0, le=_MOST)]
        | Annotated[str, Meta(pattern=_NUMERAL, max_length=64)]
        | None
    ) = None


class _Bare(_Checked, forbid_unknown_fields=True, gc=False):
    """A record with no keys of the user's own, which needs no closer look."""


_decoder, _bare_decoder = msgspec.json.Decoder(_Checked), msgspec.json.Decoder(_Bare)
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw])


def recognises(document: Mapping[str, msgspec.Raw]) -> bool:
    """Log lines and other tools' spans have ids, a status or an output too, beside keys that would go unread."""
    if not _OWN_FACTS.isdisjoint(document):
        return True
    if not (others := document.keys() - _FIELDS):
        return bool(document)
    has_id = "span_id" in document or ("trace_id" in document and "id" not in document)
    if not has_id or _COMMON_FACTS.isdisjoint(document):
        return False
    is_nested = any(bytes(memoryview(document[key])[:1]) in b"[{" for key in others)
    return not is_nested and _FOREIGN.isdisjoint(folded(dict.fromkeys(others)))


def is_beyond_doubt(record: FlatRecord) -> bool:
    has_own_fact = any(getattr(record, name) is not None for name in _OWN_FACTS)
    return has_own_fact or (record.span_id is not None and record.output is not ...)


def read(block: bytes | bytearray) -> Iterable[list[FlatRecord]]:
    try:
        records: list[FlatRecord] = list(_bare_decoder.decode_lines(block))
    except ValueError:
        records = _with_other_keys(block)
    if records and type(records[0])() in records:
        raise ValueError("not a step: every field of the record is null")
    return [records]


def _with_other_keys(block: bytes | bytearray) -> list[FlatRecord]:
    try:
        records: list[FlatRecord] = list(_decoder.decode_lines(block))
    except msgspec.ValidationError as error:
        field = str(error).rpartition("`$[0].")[2].rstrip("`").partition("[")[0]
        raise ValueError(f"{field} must be {_SHAPES[field]}" if field in _SHAPES else str(error)) from None
    except msgspec.DecodeError:
        raise ValueError("NaN and Infinity are not JSON; write null or a number") from None
    if not all(map(recognises, _top_level.decode_lines(block))):
        raise ValueError("not a flat record")
    return records
