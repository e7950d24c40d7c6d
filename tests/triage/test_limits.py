import json
import socket

import pytest

from otel_gate.conversations import repeats, runs
from otel_gate.model.span import FlatRecord
from otel_gate.model.values import MAX_ATTRIBUTE_LENGTH
from tests.spans import call, chat, gate, last, span, tool

LOOKUP = tool("get_parcel", {}, "3 kg")


def checked_against(schema, **arguments):
    return last(chat(call("get_parcel", **arguments), tools=[{"name": "get_parcel", "parameters": schema}]))


@pytest.mark.parametrize(
    "text", ["[" * 100_000 + "]" * 100_000, json.dumps(["x" * MAX_ATTRIBUTE_LENGTH])], ids=["deep", "large"]
)
def test_json_past_the_limits_is_uncertain_and_its_tokens_still_count(text):
    assert last(tool("get_parcel", {}, text)) == "UNCERTAIN no_content"
    step = gate().triage(span(0, chat("x") | {"gen_ai.output.messages": text}))
    assert (step.decision.verdict, step.step.usage.input) == ("UNCERTAIN", 1000)


def test_a_schema_cannot_make_the_gate_fetch_or_read_anything(tmp_path):
    (tmp_path / "never.json").write_text("false")
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema"
        for schema in ({"$ref": url}, {"$schema": url}, {"$ref": (tmp_path / "never.json").as_uri()}):
            assert checked_against(schema) == "UNCERTAIN unverified"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_pattern_that_would_backtrack_for_ever_is_still_decided():
    assert (
        checked_against({"properties": {"id": {"pattern": "^(a+)+$"}}}, id="a" * 5000 + "!") == "BAD invalid_arguments"
    )


def test_local_references_work_until_they_multiply():
    def doubling(levels):
        layers = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
        return {"$ref": "#/$defs/d0", "$defs": layers | {f"d{levels}": {"required": ["id"]}}}

    assert checked_against(doubling(3)) == "BAD invalid_arguments"
    assert checked_against(doubling(40)) == "UNCERTAIN unverified"


def test_a_schema_that_would_take_too_long_is_not_used():
    nested = {}
    for _ in range(30):
        nested = {"anyOf": [nested], "unevaluatedProperties": False}
    wide = {"$defs": {"id": {"enum": list(range(10_000))}}, "anyOf": [{"$ref": "#/$defs/id"}] * 1000}
    assert checked_against(nested, id=1) == checked_against(wide) == "UNCERTAIN unverified"


def test_a_long_run_of_one_character_does_not_stall_a_pattern():
    assert last(chat(call("query", text="mutation" + " " * 3_000))) == "OK read_only_calls"
    assert last(chat(call("query", text="select" + " " * 1_000_000))) == "UNCERTAIN unknown_effect"


def test_a_run_that_was_evicted_gives_uncertain(monkeypatch):
    monkeypatch.setattr(runs, "MAX_RUNS", 2)
    others = [span(n, LOOKUP, trace_id=f"{n:032x}") for n in (1, 2)]
    assert last(LOOKUP, *others, LOOKUP) == "UNCERTAIN unverified"


def test_a_call_that_was_evicted_gives_uncertain_until_something_changes(monkeypatch):
    monkeypatch.setattr(repeats, "MAX_CALLS", 2)
    run = [LOOKUP, tool("get_depot", {}, "Leeds"), tool("get_van", {}, "V-1")]
    assert last(*run, LOOKUP) == "UNCERTAIN unverified"
    assert last(*run, tool("move_parcel", {}, "done"), LOOKUP) == "OK tool_result"


def test_a_declared_call_that_was_evicted_gives_uncertain(monkeypatch):
    monkeypatch.setattr(repeats, "MAX_CALLS", 2)
    triage = gate().triage_record
    steps = [triage(FlatRecord(n, "t", "ship", None, key, 200, {"ok": True})) for n, key in enumerate("abca")]
    assert [step.decision.verdict for step in steps] == ["OK", "OK", "OK", "UNCERTAIN"]


def test_a_large_schema_is_not_run_over_a_large_value():
    schema = {"properties": {"ids": {"items": {"anyOf": [{"const": n} for n in range(2000)]}}}}
    assert checked_against(schema, ids=[1999] * 10) == "OK read_only_calls"
    assert checked_against(schema, ids=[1999] * 19_000) == "UNCERTAIN unverified"
