"""One span with every field set, written out in each format."""

import copy

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_gate.model.span import Event, Span

TRACE, SPAN, PARENT = "0af7651916cd43dd8448eb211c80319c", "00f067aa0ba902b7", "b7ad6b7169203331"
START, END = 1_790_000_000_000_001_000, 1_790_000_001_000_002_000

EXPECTED = Span(
    trace_id=TRACE,
    span_id=SPAN,
    parent_id=PARENT,
    name="chat",
    attributes={
        "text": "naïve ✓",
        "blank": "",
        "count": 7,
        "zero": 0,
        "ratio": 0.5,
        "no": False,
        "list": ["a", 1, ""],
        "none": [],
        "map": {"k": "null"},
        "bytes": b"\xff\x00",
        "unset": None,
    },
    events=[Event("exception", {"exception.type": "Timeout"})],
    failed=True,
    status_message="timed out",
    dropped=5,
    start=START,
    end=END,
    scope="agent.sdk",
    service="shop",
)

_JSON_VALUES = {
    "text": {"stringValue": "naïve ✓"},
    "blank": {"stringValue": ""},
    "count": {"intValue": "7"},
    "zero": {"intValue": 0},
    "ratio": {"doubleValue": 0.5},
    "no": {"boolValue": False},
    "list": {"arrayValue": {"values": [{"stringValue": "a"}, {"intValue": "1"}, {"stringValue": ""}]}},
    "none": {"arrayValue": {}},
    "map": {"kvlistValue": {"values": [{"key": "k", "value": {"stringValue": "null"}}]}},
    "bytes": {"bytesValue": "/wA="},
    "unset": {},
}


def otlp_json(**changes):
    span = {
        "traceId": TRACE,
        "spanId": SPAN,
        "parentSpanId": PARENT,
        "traceState": "a=b",
        "flags": 257,
        "name": "chat",
        "kind": 3,
        "startTimeUnixNano": str(START),
        "endTimeUnixNano": str(END),
        "attributes": [{"key": key, "value": copy.deepcopy(value)} for key, value in _JSON_VALUES.items()],
        "droppedAttributesCount": 2,
        "events": [
            {
                "timeUnixNano": str(END),
                "name": "exception",
                "attributes": [{"key": "exception.type", "value": {"stringValue": "Timeout"}}],
            }
        ],
        "droppedEventsCount": 3,
        "links": [{"traceId": TRACE, "spanId": PARENT}],
        "status": {"code": 2, "message": "timed out"},
    }
    scoped = {"scope": {"name": "agent.sdk", "version": "1"}, "spans": [span | changes], "schemaUrl": "urn:scope"}
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [scoped]}]}


def otlp_protobuf():
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.add(key="service.name").value.string_value = "shop"
    span = group.scope_spans.add(scope={"name": "agent.sdk", "version": "1"}, schema_url="urn:scope").spans.add(
        trace_id=bytes.fromhex(TRACE),
        span_id=bytes.fromhex(SPAN),
        parent_span_id=bytes.fromhex(PARENT),
        trace_state="a=b",
        flags=257,
        name="chat",
        kind=3,
        start_time_unix_nano=START,
        end_time_unix_nano=END,
        dropped_attributes_count=2,
        dropped_events_count=3,
        status={"code": 2, "message": "timed out"},
    )
    for key, value in EXPECTED.attributes.items():
        fill(span.attributes.add(key=key).value, value)
    span.events.add(name="exception", time_unix_nano=END).attributes.add(
        key="exception.type"
    ).value.string_value = "Timeout"
    span.links.add(trace_id=span.trace_id, span_id=span.parent_span_id)
    return request


def fill(target, value):
    """Set an AnyValue."""
    target.SetInParent()
    if isinstance(value, list):
        target.array_value.SetInParent()
        for item in value:
            fill(target.array_value.values.add(), item)
    elif isinstance(value, dict):
        for key, item in value.items():
            fill(target.kvlist_value.values.add(key=key).value, item)
    elif value is not None:
        kind = {str: "string", int: "int", float: "double", bool: "bool", bytes: "bytes"}[type(value)]
        setattr(target, f"{kind}_value", value)


def jaeger():
    def tags(pairs):
        return [{"key": key, "type": "string", "value": value} for key, value in pairs.items()]

    span = {
        "traceID": TRACE.lstrip("0"),
        "spanID": SPAN.lstrip("0"),
        "operationName": "chat",
        "references": [
            {"refType": "FOLLOWS_FROM", "traceID": "1" * 32, "spanID": "2" * 16},
            {"refType": "CHILD_OF", "traceID": TRACE.lstrip("0"), "spanID": PARENT},
        ],
        "startTime": START // 1000,
        "duration": (END - START) // 1000,
        "tags": tags(
            {
                "count": 7,
                "error": True,
                "otel.status_description": "timed out",
                "otel.scope.name": "agent.sdk",
                "otel.dropped_attributes_count": 2,
                "otel.dropped_events_count": "3",
            }
        ),
        "logs": [{"timestamp": END // 1000, "fields": tags({"event": "exception", "exception.type": "Timeout"})}],
        "processID": "p1",
    }
    return {"data": [{"traceID": TRACE, "spans": [span], "processes": {"p1": {"serviceName": "shop"}}}], "errors": None}


def dumped(**changes):
    """`...` leaves a field out."""
    span = {
        "trace_id": TRACE,
        "span_id": SPAN,
        "parent_span_id": PARENT,
        "name": "chat",
        "start_time": START,
        "end_time": END,
        "attributes": {"count": 7},
        "dropped_attributes_count": 5,
        "events": [{"name": "exception", "attributes": {"exception.type": "Timeout"}}],
        "status": {"code": "ERROR", "message": "timed out"},
        "scope": {"name": "agent.sdk"},
        "resource": {"attributes": {"service.name": "shop"}},
    }
    return {key: value for key, value in (span | changes).items() if value is not ...}


def observation(**changes):
    return {
        "id": SPAN,
        "traceId": TRACE,
        "parentObservationId": PARENT,
        "type": "GENERATION",
        "name": "chat",
        "startTime": "2026-09-21T14:13:20.000001Z",
        "endTime": "2026-09-21T14:13:21.000002Z",
        "level": "DEFAULT",
        "model": "gpt-4o-mini",
        "input": [{"role": "user", "content": "Hi"}],
        "output": {"role": "assistant", "content": "Hello"},
        "usageDetails": {"input": 9, "output": 2, "total": 11},
        "costDetails": {"total": 3.0},
    } | changes


def console_span():
    return {
        "name": "chat",
        "context": {"trace_id": f"0x{TRACE}", "span_id": f"0x{SPAN}"},
        "start_time": "2026-01-15T04:16:55.195539Z",
        "status": {"status_code": "UNSET"},
        "attributes": {"a": [1]},
        "events": [{"name": "note"}],
        "resource": {},
    }
