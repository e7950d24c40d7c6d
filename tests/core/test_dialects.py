"""Spans captured from real frameworks, and the older shapes that those do not cover."""

import json

import pytest

from otel_gate.steps.span import Event
from tests.bench.captured import FRAMEWORKS, read
from tests.spans import gate, last, span

BILLED = json.loads((FRAMEWORKS / "billed_input_tokens.json").read_text())
ALARMS = {
    "unknown_tool": {"unknown_tool", "error_status"},
    "structured_unparseable": {"invalid_output"},
    "soft_error": {"error_result", "claim_without_call"},
    "duplicate_calls": {"duplicate_call"},
    "truncated": {"cut_off"},
    "claim_without_call": {"claim_without_call"},
    "malformed_args": {"invalid_arguments"},
    "invalid_args": {"invalid_arguments"},
    "empty_200": {"empty_result"},
    "empty_answer": {"empty_answer"},
    "retry_after_error_legit": {"error_status"},
}
NO_CONTENT = ("google-adk/", "openai-v2-default/")


def steps_of(name):
    one = gate()
    steps = [step for step in map(one.triage, read(FRAMEWORKS / f"{name}.jsonl")) if step]
    return steps, one.account(steps)[0]


@pytest.mark.parametrize("name", BILLED)
def test_a_captured_run_raises_its_own_alarms_and_no_others(name):
    decisions = [step.decision for step in steps_of(name)[0]]
    alarms = {decision.rule for decision in decisions if decision.verdict == "BAD" or decision.risk >= 0.8}
    expected = ALARMS.get(name.split("/")[1], set())
    assert alarms <= expected
    assert bool(alarms) == bool(expected)


@pytest.mark.parametrize("name", [name for name in BILLED if name != "openai-agents-openinference-chat/streaming"])
def test_each_billed_token_is_counted_once(name):
    assert sum(step.usage.input for step in steps_of(name)[0] if step.billed and step.usage) == BILLED[name]


@pytest.mark.parametrize(
    "name", [name for name in BILLED if name.endswith("/clean") and not name.startswith(NO_CONTENT)]
)
def test_every_dialect_gives_the_same_verdicts_and_evidence_for_a_clean_run(name):
    steps, [job] = steps_of(name)
    assert [step.decision.rule for step in steps] == ["read_only_calls", "tool_result", "final_answer"]
    assert job.evidence["instructions"].startswith("You are a support agent")
    assert job.evidence["task"] == "Where is my order A-1001?"
    assert job.evidence["history"][0]["arguments"] == {"order_id": "A-1001"}
    assert "shipped" in str(job.evidence["history"][0]["result"])


@pytest.mark.parametrize("dialect", NO_CONTENT)
def test_with_capture_off_the_variable_is_named_once(dialect, caplog):
    steps, _ = steps_of(f"{dialect}clean")
    assert {step.decision.rule for step in steps} == {"no_content"}
    assert caplog.text.count("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY") == 1


REQUEST = {
    "openinference.span.kind": "LLM",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "get_parcel",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": "{}",
}


def test_dropped_attributes_may_have_held_a_write():
    assert last(REQUEST) == "OK read_only_calls"
    assert last(span(0, REQUEST, dropped=3)) == "UNCERTAIN no_content"


def test_hidden_text_is_not_an_answer_or_a_result():
    assert last({"openinference.span.kind": "TOOL", "output.value": "__REDACTED__"}) == "UNCERTAIN no_content"
    hidden = {"llm.output_messages.0.message.role": "assistant", "output.value": "__REDACTED__"}
    assert last({"openinference.span.kind": "LLM"} | hidden) == "UNCERTAIN no_content"


def test_older_openllmetry_messages_are_read():
    attributes = {
        "llm.request.type": "chat",
        "llm.request.functions.0.name": "get_parcel",
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.arguments": "{}",
    }
    assert last(attributes | {"gen_ai.completion.0.tool_calls.0.name": "get_parcel"}) == "OK read_only_calls"
    assert last(attributes | {"gen_ai.completion.0.tool_calls.0.name": "get_depot"}) == "BAD unknown_tool"


def test_adks_own_attributes_are_read():
    tools = [{"function_declarations": [{"name": "get_parcel", "parameters": {"type": "OBJECT", "required": ["id"]}}]}]
    part = {"function_call": {"name": "get_parcel", "args": {}}}
    request = {"gcp.vertex.agent.llm_request": json.dumps({"config": {"tools": tools}})}
    response = {"gcp.vertex.agent.llm_response": json.dumps({"content": {"role": "model", "parts": [part]}})}
    assert last(request | response) == "BAD invalid_arguments"
    assert (
        last(request | {"gen_ai.tool.name": "x", "gcp.vertex.agent.tool_response": '{"error": "down"}'})
        == "BAD error_result"
    )


def test_monocle_keeps_its_answer_and_usage_in_events():
    events = [Event("data.output", {"response": '{"assistant": "3 kg"}'}), Event("metadata", {"prompt_tokens": 11})]
    step = gate().triage(span(0, {"monocle_apptrace.version": "0.7", "span.type": "inference"}, events=events))
    assert (step.text, step.usage.input) == ("3 kg", 11)


def test_a_retrieval_that_returned_documents_is_ok():
    retrieval = {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "Depot hours"}
    assert last(retrieval) == "OK tool_result"
