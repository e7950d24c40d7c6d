import pytest

from otel_gate.dialects import MARKERS
from otel_gate.gate import Gate
from otel_gate.model.batch import TraceUpdate
from otel_gate.settings import Settings
from otel_gate.sidecar.protocol import TRACES
from otel_gate.sidecar.span_filter import filter_spans
from otel_gate.sidecar.tagging import tag
from tests.sidecar.harness import batch, spans_in, tags, tool_call

HTTP = {"http.route": "/", "note": "mentions gen_ai.operation.name", "gen_ai.operation.name.not": 1}


def marked_ids(body):
    return [each.message.span_id for each in filter_spans(body, TRACES.parse(body)).marked]


def padded(tag, content):
    """Some encoders leave four bytes for every length, and fill them in afterwards."""
    size = len(content)
    return bytes([tag, size & 0x7F | 0x80, size >> 7 | 0x80, 0x80, 0]) + content


@pytest.mark.parametrize("marker", sorted(MARKERS))
def test_only_a_span_with_a_marker_as_a_key_is_picked(marker):
    request = batch(HTTP, HTTP | {marker: "x"}, {})
    assert marked_ids(request.SerializeToString()) == [spans_in(request)[1].span_id]


def test_a_parent_comes_after_a_descendant_that_hangs_from_an_unmarked_span():
    request = batch(tool_call(), HTTP, tool_call(), one_run=True)
    parent, between, child = spans_in(request)
    between.parent_span_id, child.parent_span_id = parent.span_id, between.span_id
    assert marked_ids(request.SerializeToString()) == [child.span_id, parent.span_id]


def test_an_unmarked_root_in_a_later_request_says_that_its_trace_has_closed():
    gate, first, second = Gate(Settings()), batch(tool_call()), batch(HTTP, HTTP)
    (step,), (root, _) = spans_in(first), spans_in(second)
    root.trace_id, step.parent_span_id = step.trace_id, root.span_id
    tagged = [tag(gate, request.SerializeToString(), forwarding=False) for request in (first, second)]
    updates = [each.batches[0].updates for each in tagged]
    assert updates == [[], [TraceUpdate("shop", step.trace_id.hex())]]


def test_padded_lengths_are_read_and_other_spans_go_on_byte_for_byte(gate, hop):
    step, other = spans_in(batch({}, {}))
    pair = padded(0x0A, b"gen_ai.operation.name") + padded(0x12, padded(0x0A, b"execute_tool"))
    other_bytes = padded(0x12, padded(0x2A, b"an odd encoding") + other.SerializeToString())
    body = padded(0x0A, padded(0x12, padded(0x12, step.SerializeToString() + padded(0x4A, pair)) + other_bytes))
    assert gate.post(body).status == 200
    assert [bool(tags(span)) for span in hop.spans] == [True, False]
    assert hop.accepted[0].body.endswith(other_bytes)
