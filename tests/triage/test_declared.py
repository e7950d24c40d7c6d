import pytest

from otel_gate.model.span import FlatRecord
from tests.spans import call, chat, gate, last, span

DONE = {"claimed_tool": "ship", "called_tools": ["ship"], "args_hash": "h1", "status": 200, "output": {"ok": True}}


def verdicts(*records, **settings):
    triage = gate(**settings).triage_record
    return [f"{(d := triage(FlatRecord(**record)).decision).verdict} {d.rule}" for record in records]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "OK declared_ok"),
        ({"status": "200", "output": {"ok": "true"}}, "OK declared_ok"),
        ({"output": '{"ok": true}', "called_tools": "pack, ship"}, "OK declared_ok"),
        ({"called_tools": None}, "OK declared_ok"),
        ({"called_tools": []}, "BAD claim_without_call"),
        ({"called_tools": "shipment"}, "BAD claim_without_call"),
        ({"output": "shipped"}, "BAD invalid_output"),
        ({"output": [1]}, "BAD invalid_output"),
        ({"output": {}}, "BAD empty_result"),
        ({"output": ""}, "BAD empty_result"),
        ({"output": None}, "BAD empty_result"),
        ({"output": {"ok": False}}, "BAD error_result"),
        ({"output": {"ok": "False"}}, "BAD error_result"),
        ({"status": 503}, "BAD error_status"),
        ({"status": "404 Not Found"}, "BAD error_status"),
        ({"status": "ERROR"}, "BAD error_status"),
        ({"output": ...}, "UNCERTAIN unverified"),
        ({"output": "", "status": 204}, "UNCERTAIN unverified"),
        ({"output": {"ok": 1}}, "UNCERTAIN unverified"),
        ({"output": {"confidence": 1.0}}, "UNCERTAIN unverified"),
    ],
)
def test_a_record_gets_its_verdict(change, expected):
    assert verdicts(DONE | change) == [expected]


def test_the_same_tool_and_hash_is_a_duplicate_only_within_a_trace():
    first, second, elsewhere = ({"trace_id": t, "span_id": s} | DONE for t, s in ("a1", "a2", "b3"))
    assert verdicts(first, second, elsewhere) == ["OK declared_ok", "BAD duplicate_call", "OK declared_ok"]


@pytest.mark.parametrize("failure", [{"status": 500}, {"output": {"ok": False}}, {"output": {}}, {"called_tools": []}])
def test_a_retry_after_a_failure_is_no_duplicate(failure):
    assert verdicts(DONE | failure, DONE)[1] == "OK declared_ok"


def test_confidence_counts_only_when_trusted_and_never_overrides_a_fault():
    sure, unsure = {"output": {"confidence": 0.95}}, {"output": {"confidence": 0.5}}
    assert verdicts(sure, unsure, sure | {"status": 500}, trust_confidence=0.9) == [
        "OK confidence",
        "UNCERTAIN unverified",
        "BAD error_status",
    ]


def test_facts_on_a_plain_span_make_it_a_step():
    assert last({"gate.status": 200, "gate.output": '{"ok": true}'}) == "OK declared_ok"
    assert last({"http.request.method": "GET"}) is None


def test_an_output_cut_by_the_length_limit_is_not_a_broken_one():
    cut = {"gate.output": '{"ok": true, "note": "a'}
    assert last(cut) == "BAD invalid_output"
    assert last(span(0, cut, length_limit=23)) == "UNCERTAIN unverified"


def test_facts_add_to_what_a_dialect_says():
    assert last(chat("Done.") | {"gate.claimed_tool": "ship", "gate.called_tools": ()}) == "BAD claim_without_call"
    assert last(chat("Half an ans", finish="length") | {"gate.output": '{"ok": true}'}) == "BAD cut_off"
    assert last(chat(call("get_parcel")) | {"gate.cost": 0.5}) == "OK read_only_calls"
