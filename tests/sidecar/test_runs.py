"""Verdicts and costs stay right however a run's spans are delivered."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otel_gate.formats.transcode import json_to_protobuf
from otel_gate.sidecar.protocol import TRACES
from tests.integration.programs import eventually
from tests.sidecar.harness import answer, batch, ids, sidecar, spans_in, tags, tool_call, verdicts

FRAMEWORKS = sorted((Path(__file__).parents[1] / "data" / "frameworks").glob("*/*.jsonl"))


def offline_verdicts(files, folder):
    """{span id: the tags that `check` gives it}"""
    command = [sys.executable, "-m", "otel_gate", "check", *files, "--judge-price=1", "--prod-cost=1e6"]
    subprocess.run([*command, "--verdicts", folder / "verdicts.jsonl"], check=True, capture_output=True)
    rows = map(json.loads, (folder / "verdicts.jsonl").read_text().splitlines())
    return {row["span_id"]: unrefined(row["verdict"], row["rule"], row["reason"], row["risk"]) for row in rows}


def unrefined(verdict, rule, reason, risk):
    """`check` goes on to refine a risk and to add to its reason, but not to make or unmake an alarm."""
    return verdict, rule, None if verdict == "OK" else reason.split("; ")[0], risk and risk >= 0.8


def one_span_each(file):
    return [json_to_protobuf(line, TRACES.request) for line in file.read_bytes().splitlines()]


def through_a_sidecar(requests, hop, folder):
    with sidecar(folder, "--forward", hop.urls["http"], "--queue", "none") as gate:
        assert {gate.post(request).status for request in requests} == {200}
    names = ("gate.verdict", "gate.rule", "gate.reason", "gate.risk")
    return {span.span_id.hex(): unrefined(*map(tags(span).get, names)) for span in hop.spans if tags(span)}


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    found = offline_verdicts(FRAMEWORKS, tmp_path_factory.mktemp("check"))
    assert {each[0] for each in found.values()} == {"OK", "BAD", "UNCERTAIN"}
    return found


def test_whole_runs_get_the_verdicts_that_check_gives(offline, hop, tmp_path):
    requests = [b"".join(one_span_each(file)) for file in FRAMEWORKS]  # protobuf messages merge when joined
    assert through_a_sidecar(requests, hop, tmp_path) == offline


def test_runs_sent_a_span_at_a_time_get_the_verdicts_that_check_gives(offline, hop, tmp_path):
    requests = [request for file in FRAMEWORKS for request in one_span_each(file)]
    assert through_a_sidecar(requests, hop, tmp_path) == offline


def test_the_order_of_spans_within_a_request_changes_no_verdict(offline, hop, tmp_path):
    requests = [b"".join(reversed(one_span_each(file))) for file in FRAMEWORKS]
    assert through_a_sidecar(requests, hop, tmp_path) == offline


@pytest.mark.parametrize("seed", range(3))
def test_spans_that_arrive_out_of_order_never_make_a_sound_step_bad(seed, offline, hop, tmp_path):
    requests = [request for file in FRAMEWORKS for request in one_span_each(file)]
    random.Random(seed).shuffle(requests)
    found = through_a_sidecar(requests, hop, tmp_path)
    # Which span of a faulty run carries the verdict may depend on which came first.
    runs = {span.span_id.hex(): span.trace_id for span in hop.spans}

    def faulty_runs(tags_by_span):
        return {runs[span] for span, each in tags_by_span.items() if each[0] == "BAD"}

    assert set() < faulty_runs(found) <= faulty_runs(offline)


def totals(gate):
    return gate.metric("gate_steps_total"), gate.metric("gate_production_cost_total"), gate.charged(), gate.queued()


def test_a_resent_batch_gets_the_same_verdicts_and_adds_no_cost_and_no_job(gate, hop):
    request = batch(tool_call(), answer(), one_run=True)
    steps, cost, charged, queued = totals(gate)
    gate.post(request)
    gate.call(request)
    first, second = hop.requests
    assert first == second
    assert verdicts(spans_in(second)) == ["OK", "UNCERTAIN"]
    assert totals(gate) == (
        steps + 2,
        pytest.approx(cost + 0.25),
        pytest.approx(charged + 0.25),
        queued + ids(request)[1:],
    )


def test_a_repeated_call_under_a_new_span_id_is_a_duplicate(gate, hop):
    gate.post(batch(tool_call(), tool_call(), one_run=True))
    assert verdicts(hop.spans) == ["OK", "BAD"]


def test_a_resend_while_the_first_is_in_flight_counts_once(gate, hop):
    request, before = batch(tool_call(), answer(), one_run=True), totals(gate)
    hop.open.clear()

    def both_arrived():
        assert len(hop.arrivals) == 2

    with ThreadPoolExecutor(2) as senders:
        sent = [senders.submit(gate.post, request) for _ in range(2)]
        eventually(both_arrived)
        assert not any(each.done() for each in sent)
        hop.open.set()
    assert [each.result().status for each in sent] == [200, 200]
    assert verdicts(hop.spans) == ["OK", "UNCERTAIN"] * 2
    assert (gate.metric("gate_steps_total"), gate.queued()) == (before[0] + 2, before[3] + ids(request)[1:])


def test_tagged_spans_are_forwarded_untouched_and_not_counted_again(gate, hop):
    request = batch(answer() | {"gate.verdict": "UNCERTAIN", "gate.rule": "theirs", "gate.risk": 0.5})
    before = totals(gate)
    gate.post(request)
    assert (hop.requests, totals(gate)) == ([request], before)


def test_a_tagged_span_is_still_evidence_for_the_rest_of_its_run(gate, hop):
    gate.post(batch(tool_call() | {"gate.verdict": "OK"}, tool_call(), one_run=True))
    assert verdicts(hop.spans) == ["OK", "BAD"]


def test_a_stray_tag_is_replaced_and_not_repeated(gate, hop):
    gate.post(batch(tool_call() | {"gate.rule": "stray", "gate.reason": "stray", "gate.risk": 1.0}))
    found = tags(hop.spans[0])
    assert found.keys() == {"gate.verdict", "gate.rule"}
    assert found["gate.rule"] != "stray"


def test_a_span_without_ids_is_passed_on_and_its_batch_is_not_lost(gate, hop):
    request = batch(answer(), answer())
    spans_in(request)[0].trace_id = b""
    assert gate.post(request).status == 200
    assert verdicts(hop.spans) == [None, "UNCERTAIN"]
