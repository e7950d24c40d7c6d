"""OTLP protobuf messages as the gate's spans."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES
from otel_gate.model.span import Event, Span, closing_order

_ERROR = trace_pb2.Status.STATUS_CODE_ERROR
NO_PARENT = frozenset([b"", bytes(SPAN_ID_BYTES)])


class Origin(NamedTuple):
    scope: str
    service: str
    version: str


def read(data: bytes) -> list[Span]:
    """The spans of one serialised request, in closing order."""
    try:
        spans = list(spans_of(ExportTraceServiceRequest.FromString(data)))
    except DecodeError:
        raise ValueError("not an OTLP protobuf trace request: it is cut short, corrupt or nested too deep") from None
    if not all(map(has_ids, spans)):
        raise ValueError("not OTLP traces: a span needs a trace id of 16 bytes and a span id of 8")
    return closing_order(spans)


def has_ids(span: Span) -> bool:
    return len(span.trace_id) == 2 * TRACE_ID_BYTES and len(span.span_id) == 2 * SPAN_ID_BYTES


def spans_of(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for group in request.resource_spans:
        service = service_of(group)
        for scoped in group.scope_spans:
            origin = Origin(scoped.scope.name, *service)
            yield from (span_of(message, origin) for message in scoped.spans)


def service_of(group: trace_pb2.ResourceSpans) -> tuple[str, str]:
    """Its name and version."""
    resource = {pair.key: pair.value.string_value for pair in group.resource.attributes}
    return resource.get("service.name", ""), resource.get("service.version", "")


def span_of(message: trace_pb2.Span, origin: Origin) -> Span:
    status, events, parent = message.status, message.events, message.parent_span_id
    return Span(
        message.trace_id.hex(),
        message.span_id.hex(),
        "" if parent in NO_PARENT else parent.hex(),
        message.name,
        _attributes(message.attributes),
        [Event(event.name, _attributes(event.attributes)) for event in events] if events else (),
        status.code == _ERROR,
        status.message,
        message.dropped_attributes_count + message.dropped_events_count,
        message.start_time_unix_nano,
        message.end_time_unix_nano,
        origin.scope,
        origin.service,
        version=origin.version,
    )


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or value.int_value or _plain(value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [item.string_value or _plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
