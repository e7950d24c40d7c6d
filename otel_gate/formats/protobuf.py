"""OTLP protobuf messages as the gate's spans."""

from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES
from otel_gate.model.span import Event, Span, closing_order

_ERROR = trace_pb2.Status.STATUS_CODE_ERROR
_NO_PARENT = bytes(SPAN_ID_BYTES)


def read(data: bytes) -> list[Span]:
    """The spans of one serialised request, in closing order."""
    try:
        spans = [span for span, _ in spans_of(ExportTraceServiceRequest.FromString(data))]
    except DecodeError:
        raise ValueError("not an OTLP protobuf trace request: it is cut short, corrupt or nested too deep") from None
    if not all(map(has_ids, spans)):
        raise ValueError("not OTLP traces: a span needs a trace id of 16 bytes and a span id of 8")
    return closing_order(spans)


def has_ids(span: Span) -> bool:
    return len(span.trace_id) == 2 * TRACE_ID_BYTES and len(span.span_id) == 2 * SPAN_ID_BYTES


def spans_of(request: ExportTraceServiceRequest) -> Iterator[tuple[Span, trace_pb2.Span]]:
    """Each span beside the message that it was read from."""
    for group in request.resource_spans:
        resource = {pair.key: pair.value.string_value for pair in group.resource.attributes}
        service, version = resource.get("service.name", ""), resource.get("service.version", "")
        for scoped in group.scope_spans:
            scope = scoped.scope.name
            for message in scoped.spans:
                status, events, parent = message.status, message.events, message.parent_span_id
                span = Span(
                    message.trace_id.hex(),
                    message.span_id.hex(),
                    "" if parent == _NO_PARENT else parent.hex(),
                    message.name,
                    _attributes(message.attributes),
                    [Event(event.name, _attributes(event.attributes)) for event in events] if events else (),
                    status.code == _ERROR,
                    status.message,
                    message.dropped_attributes_count + message.dropped_events_count,
                    message.start_time_unix_nano,
                    message.end_time_unix_nano,
                    scope,
                    service,
                    None,
                    version,
                )
                yield span, message


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or value.int_value or _plain(value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [item.string_value or _plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values)
    return getattr(value, kind) if kind else None
