"""Log records through a real sidecar."""

import pytest

from otel_gate.sidecar.protocol import LOGS
from tests.logs.records import ANSWER, QUESTION, bare, evaluation, log_request, messages, record, trace_request, whole
from tests.logs.stored import stored
from tests.sidecar.harness import sidecar, tags

SPAN = bare(whole())
LINES = [("user", QUESTION), ("assistant", ANSWER)]


def post_logs(gate, records):
    assert gate.post(log_request(records), path="/v1/logs").status == 200


def post_span(gate):
    assert gate.post(trace_request(SPAN)).status == 200


@pytest.mark.parametrize("restart", [False, True], ids=["running", "killed between"])
@pytest.mark.parametrize(("order", "rule"), [(1, "final_answer"), (-1, "no_content")], ids=["in time", "late"])
def test_content_is_stored_in_either_order_and_never_put_on_the_span(tmp_path, hop, order, rule, restart):
    first, second = [lambda gate: post_logs(gate, messages(SPAN)), post_span][::order]
    flags = "--forward", hop.urls["http"]
    with sidecar(tmp_path, *flags) as gate:
        first(gate)
        if restart:
            gate.process.kill()
        else:
            first(gate)
            second(gate)
            second(gate)
    if restart:
        with sidecar(tmp_path, *flags) as gate:
            second(gate)
    found = stored(tmp_path / "queue.db")
    assert (found.lines, found.counts, found.lost) == (LINES, {"UNCERTAIN": 1}, {})
    assert found.charged == pytest.approx(0.000162)
    assert {tags(span)["gate.rule"] for span in hop.spans} == {rule}
    assert all(ANSWER.encode() not in span.SerializeToString() for span in hop.spans)
    assert log_request(messages(SPAN)).SerializeToString() in [each.body for each in hop.accepted]


def test_replicas_join_what_each_got_half_of(tmp_path):
    with sidecar(tmp_path) as one, sidecar(tmp_path) as other:
        one.call(log_request(messages(SPAN)[:1]), LOGS)
        post_span(other)
        one.call(log_request([*messages(SPAN)[1:], evaluation("thumbs_down", SPAN)]), LOGS)
        with one.queue() as queue:
            assert queue.snapshot().events["feedback"] == {"attached": 1}
    assert stored(tmp_path / "queue.db").lines == LINES


def test_with_no_next_hop_only_the_other_logs_are_rejected(tmp_path):
    with sidecar(tmp_path) as gate:
        response = gate.call(log_request([*messages(SPAN), record(SPAN, "", "started")]), LOGS)
    assert response.partial_success.rejected_log_records == 1


def test_the_records_of_a_span_that_another_gate_has_tagged_add_nothing(tmp_path):
    with sidecar(tmp_path) as gate:
        gate.post(trace_request(bare(whole(more={"gate.verdict": "UNCERTAIN"}))))
        post_logs(gate, messages(SPAN))
        assert (gate.queued(), gate.charged()) == ([], 0)
