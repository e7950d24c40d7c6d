import base64
import json

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_gate.formats.transcode import json_to_protobuf
from tests.formats.samples import END, SPAN, TRACE, jaeger, otlp_json, otlp_protobuf


def transcoded(document, kind=ExportTraceServiceRequest):
    return kind.FromString(json_to_protobuf(json.dumps(document).encode(), kind))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"traceId": TRACE.upper(), "spanId": base64.b64encode(bytes.fromhex(SPAN)).decode()},
        {"endTimeUnixNano": END, "kind": "SPAN_KIND_CLIENT", "flags": "257"},
        {"addedInALaterVersion": {"x": [1]}, "droppedLinksCount": None},
    ],
)
def test_json_becomes_the_same_message_as_protobuf(changes):
    assert transcoded(otlp_json(**changes)) == otlp_protobuf()


def test_metrics_come_out_as_protobufs_own_parser_reads_them():
    point = {"count": "3", "sum": 0, "max": "Infinity", "bucketCounts": ["1", 2], "explicitBounds": [0.5]}
    metrics = [
        {"name": "latency", "histogram": {"aggregationTemporality": 2, "dataPoints": [point]}},
        {"name": "calls", "sum": {"isMonotonic": True, "dataPoints": [{"asInt": "-9007199254740993"}]}},
    ]
    document = {"resourceMetrics": [{"scopeMetrics": [{"metrics": metrics}]}]}
    expected = json_format.ParseDict(document, ExportMetricsServiceRequest())
    assert transcoded(document, ExportMetricsServiceRequest) == expected


def test_a_log_record_keeps_its_ids_and_loses_only_half_an_emoji():
    record = {"traceId": TRACE, "spanId": "", "body": {"stringValue": "cut \ud83d"}}
    request = transcoded({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}, ExportLogsServiceRequest)
    (read,) = request.resource_logs[0].scope_logs[0].log_records
    assert (read.trace_id.hex(), read.span_id, read.body.string_value) == (TRACE, b"", "cut \ufffd")


@pytest.mark.parametrize(
    "changes",
    [
        {"traceId": "abc"},
        {"spanId": 1234567812345678},
        {"name": 7},
        {"kind": "SIDEWAYS"},
        {"endTimeUnixNano": -1},
        {"endTimeUnixNano": 1.5},
        {"attributes": {"a": 1}},
        {"events": [None]},
        {"status": "ERROR"},
    ],
)
def test_a_value_of_the_wrong_shape_is_refused(changes):
    with pytest.raises(ValueError, match="not an OTLP/JSON request"):
        transcoded(otlp_json(**changes))


@pytest.mark.parametrize("document", [jaeger(), {"batches": []}, {"trace": otlp_json()}, [otlp_json()], {"a": 1}])
def test_json_that_is_no_request_is_refused_and_check_is_named(document):
    with pytest.raises(ValueError, match=r"no resourceSpans.*otel-gate check"):
        json_to_protobuf(json.dumps(document).encode(), ExportTraceServiceRequest)


@pytest.mark.parametrize("text", [b"{}", b'{"resourceSpans": null}', b'{"resourceSpans": [], "added": 1}'])
def test_an_empty_request_is_a_request(text):
    assert json_to_protobuf(text, ExportTraceServiceRequest) == b""
