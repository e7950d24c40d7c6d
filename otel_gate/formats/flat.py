"""Flat records: one step's declared facts a line."""

from collections.abc import Iterable, Mapping
from typing import Annotated

import msgspec
from msgspec import Meta

from otel_gate.model.span import Record

_MOST = 10**15
_NUMERAL = r"^\s*\+?([0-9]+\.?[0-9]*|\.[0-9]+)([eE](-[0-9]+|\+?[0-9]{1,2}))?\s*$"
_FACTS = set(Record.__struct_fields__) - {"span_id", "trace_id", "status"}
_SHAPES = {
    "span_id": "a string or a number",
    "trace_id": "a string or a number",
    "claimed_tool": "a string",
    "called_tools": "a list of strings",
    "args_hash": "a string or a number",
    "status": "a number or a string",
    "cost": "a finite number that is not negative",
}


class _Checked(Record, gc=False):
    """A Record whose shapes the decoder checks, while the line is still known."""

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


_decoder = msgspec.json.Decoder(_Checked)
_NO_FACTS = _Checked()


def recognises(document: Mapping[str, msgspec.Raw]) -> bool:
    """Other tools' span dumps have ids and a status too; their facts are in attributes that would go unread."""
    if "attributes" in document and _FACTS.isdisjoint(document):
        return False
    return any(name in document for name in Record.__struct_fields__)


def read(block: bytes | bytearray) -> Iterable[list[Record]]:
    try:
        records: list[Record] = list(_decoder.decode_lines(block))
    except msgspec.ValidationError as error:
        field = str(error).rpartition("`$[0].")[2].rstrip("`").partition("[")[0]
        raise ValueError(f"{field} must be {_SHAPES[field]}" if field in _SHAPES else str(error)) from None
    if _NO_FACTS in records:
        raise ValueError("not a step: every field of the record is null")
    return [records]
