"""Turns an OTLP/JSON request of any signal into protobuf, keeping every field that the schema knows.

Protobuf's own JSON parser would read hex ids as base64, and takes several times as long.
"""

import base64
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import EncodeError, Message

from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES, id_bytes
from otel_gate.formats.json_text import TOO_DEEP, without_lone_surrogates

_ID_SIZES = {"trace_id": TRACE_ID_BYTES, "span_id": SPAN_ID_BYTES, "parent_span_id": SPAN_ID_BYTES}

_Convert = Callable[[Any], Any]


def json_to_protobuf(text: bytes, request_type: type[Message]) -> bytes:
    """Raises ValueError. Its message may quote the request, so it is for the sender and not for a log."""
    descriptor: Any = request_type.DESCRIPTOR
    try:
        try:
            document = msgspec.json.decode(text)
        except msgspec.DecodeError:
            document = msgspec.json.decode(without_lone_surrogates(text))
        if isinstance(document, list) or (
            isinstance(document, dict) and document and _fields(descriptor).keys().isdisjoint(document)
        ):
            raise ValueError(
                f"it has no {descriptor.fields[0].json_name}. To read a download from Jaeger, Tempo or another "
                "tool, run `otel-gate check FILE`"
            )
        return request_type(**_message(descriptor, document)).SerializeToString()
    except (RecursionError, EncodeError):
        raise ValueError(TOO_DEEP) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"not an OTLP/JSON request: {str(error)[:200]}") from None


def _message(descriptor: Descriptor, document: Any) -> dict[str, Any]:
    if type(document) is not dict:
        raise TypeError(f"{descriptor.name} must be an object")
    known, fields = _fields(descriptor), {}
    for key, value in document.items():
        if value is not None and key in known:
            name, convert = known[key]
            fields[name] = convert(value) if convert else value
    return fields


@cache
def _fields(descriptor: Descriptor) -> dict[str, tuple[str, _Convert | None]]:
    """Each field under its JSON name and, as the Collector also accepts, its own."""
    fields = {}
    for field in descriptor.fields:
        convert = _converter(field)
        # `is_repeated` took the place of `label` in protobuf 6.
        if field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED:  # type: ignore[attr-defined]
            convert = partial(_repeated, field.name, convert)
        fields[field.json_name] = fields[field.name] = field.name, convert
    return fields


def _converter(field: FieldDescriptor) -> _Convert | None:
    """None where the message's constructor takes, and checks, the JSON value as it is."""
    if field.message_type:
        return partial(_message, field.message_type)
    if size := _ID_SIZES.get(field.name):
        return lambda text: b"" if text == "" else id_bytes(str.strip(text), size)
    if field.type == field.TYPE_BYTES:
        return lambda text: base64.b64decode(text + "==", altchars="-_")
    if field.type == field.TYPE_DOUBLE:
        return float
    if field.type in (field.TYPE_STRING, field.TYPE_BOOL):
        return None
    if field.type == field.TYPE_ENUM:
        return lambda value: int(value) if isinstance(value, str) and value.isdigit() else value
    return partial(msgspec.convert, type=int, strict=False)


def _repeated(name: str, convert: _Convert | None, values: Any) -> list[Any]:
    if type(values) is not list:
        raise TypeError(f"{name} must be an array")
    return list(map(convert, values)) if convert else values
