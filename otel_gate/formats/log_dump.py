"""GenAI log records that were written out field by field: CloudWatch's, or the Python SDK's console exporter's."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import folded, nanoseconds, pick, text
from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES, optional_hex
from otel_gate.formats.span_dump import attributes_of, resource_of
from otel_gate.model.log_record import LogRecord, event_name, is_genai

_TIME = ("observedtimeunixnano", "observedtimestamp", "timeunixnano", "timestamp")


def recognises(document: Mapping[str, Any]) -> bool:
    fields = folded(document)
    if "eventname" not in fields and "body" not in fields:
        return False
    attributes = fields.get("attributes")
    name = event_name(fields.get("eventname"), attributes if isinstance(attributes, dict) else {})
    return is_genai(name, fields.get("body"))


def read(document: Mapping[str, Any]) -> Iterator[LogRecord]:
    fields = folded(document)
    attributes = attributes_of(fields.get("attributes"))
    yield LogRecord(
        optional_hex(text(fields.get("traceid")).removeprefix("0x"), TRACE_ID_BYTES),
        optional_hex(text(fields.get("spanid")).removeprefix("0x"), SPAN_ID_BYTES),
        event_name(fields.get("eventname"), attributes),
        attributes,
        fields.get("body"),
        text(resource_of(fields.get("resource")).get("service.name")),
        nanoseconds(pick(fields, *_TIME)),
    )
