"""The shapes of GenAI log records, and the files that hold them."""

import json

import pytest
from google.protobuf.json_format import MessageToJson
from msgspec.structs import replace

from otel_gate.conversations import waiting
from otel_gate.dialects import read_step
from otel_gate.dialects.capture import remedy
from otel_gate.dialects.evaluations import feedback_of
from otel_gate.dialects.logs import named_parts, parts_of, with_content
from otel_gate.logs import joining
from otel_gate.model.span import Span
from tests import spans
from tests.logs.records import (
    ANSWER,
    QUESTION,
    bare,
    details,
    evaluation,
    log_request,
    messages,
    record,
    trace_request,
    whole,
)
from tests.logs.stored import stored
from tests.store.helpers import run

SPAN = bare(whole())


def joined(span, records):
    found = with_content(span, [part for each in records for part in parts_of(each)])
    return found and read_step(found)


def moved(given, written):
    sides = {"input": given, "output": written}
    body = {side: {"messages": [{"role": r, "content": c} for r, c in own]} for side, own in sides.items()}
    return record(SPAN, "strands.telemetry.tracer", body)


def halves():
    [both] = details(whole())
    return [replace(both, attributes={key: json.dumps(value)}) for key, value in both.attributes.items()]


GEMINI = [
    record(SPAN, "gen_ai.user.message", {"content": {"role": "user", "parts": [{"text": QUESTION}]}}),
    record(SPAN, "gen_ai.choice", {"content": {"role": "model", "parts": [{"text": ANSWER}]}, "index": 0}),
]
STRANDS = moved(
    [("user", {"content": json.dumps([{"text": QUESTION}])})],
    [("assistant", {"message": json.dumps([{"text": ANSWER}]), "finish_reason": "end_turn"})],
)
OPENINFERENCE = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.output_messages.0.message.role": "assistant",
}
OPENLLMETRY = {"llm.request.type": "chat", "gen_ai.prompt.0.role": "user", "gen_ai.completion.0.role": "assistant"}
ATTRIBUTES = whole().attributes


@pytest.mark.parametrize(
    ("attributes", "records"),
    [
        (SPAN.attributes, details(whole())),
        (SPAN.attributes, halves()),
        (SPAN.attributes, messages(SPAN)),
        (SPAN.attributes, [*messages(SPAN), record(SPAN, "gen_ai.choice", {"index": 1, "message": {"content": "No"}})]),
        (SPAN.attributes, GEMINI),
        (SPAN.attributes, [STRANDS]),
        (
            SPAN.attributes,
            [
                moved(
                    [("user", ATTRIBUTES["gen_ai.input.messages"])],
                    [("assistant", ATTRIBUTES["gen_ai.output.messages"])],
                )
            ],
        ),
        (OPENINFERENCE, [moved([("user", "{}"), ("user", QUESTION)], [("assistant", "{}"), ("assistant", ANSWER)])]),
        (OPENLLMETRY, [moved([("user", QUESTION)], [("assistant", ANSWER)])]),
    ],
)
def test_each_shape_gives_the_history_and_the_answer(attributes, records):
    span = replace(SPAN, attributes=dict(attributes))
    step = joined(span, records)
    assert ([(turn.role, turn.text) for turn in step.history], step.text) == ([("user", QUESTION)], ANSWER)
    assert span.attributes == attributes


def test_half_of_a_call_and_records_with_content_off_give_nothing():
    off = [record(SPAN, "gen_ai.tool.message", {"id": "1"}), record(SPAN, "gen_ai.choice", {"message": {"role": "x"}})]
    assert [joined(SPAN, records) for records in (messages(SPAN)[:1], messages(SPAN)[1:], off)] == [None] * 3
    assert joined(replace(SPAN, failed=True), messages(SPAN)[:1]).history[0].text == QUESTION


def test_a_calls_records_that_come_twice_in_one_request_have_the_same_ids():
    records = messages(SPAN)
    ids = [part.id for _, part in named_parts([records[0], *records] * 2)]
    assert len(set(ids)) == len(records) + 1


def test_records_that_outgrow_their_room_are_dropped_whole(monkeypatch, caplog):
    monkeypatch.setattr(joining, "STANDALONE_MAX_BYTES", 10_000)
    gate = spans.gate(queue=None)
    gate.joiner.add_request([*messages(SPAN, question="long " * 3000)[:1], *messages(SPAN)])
    assert not gate.joiner.parts
    gate.account([triaged := gate.triage(SPAN)])
    assert triaged.decision.rule == "no_content"
    assert "dropped from memory" in caplog.text


def test_a_job_of_a_service_that_logs_is_lost_only_when_its_wait_ends(monkeypatch, tmp_path):
    gate = spans.gate(queue=str(tmp_path / "queue.db"))
    gate.joiner.add_request(messages(SPAN))
    gate.account([gate.triage(SPAN), gate.triage(late := bare(whole(1)))])
    gate.joiner.add_request(messages(late))
    gate.account([])
    assert gate.ledger.total("gate.jobs.lost") == 0
    monkeypatch.setattr(waiting, "WAIT_SECONDS", 0)
    gate.account([gate.triage(bare(whole(2)))])
    assert gate.ledger.total("gate.jobs.lost") == 1


@pytest.mark.parametrize(
    ("scope", "setting"),
    [
        ("@opentelemetry/instrumentation-openai", "CONTENT=true"),
        ("opentelemetry.instrumentation.botocore.bedrock-runtime", "CONTENT=true"),
        ("io.opentelemetry.openai-java-1.1", "otel.instrumentation.genai.capture-message-content=true"),
    ],
)
def test_a_producer_that_only_logs_is_not_told_to_use_spans(scope, setting):
    advice = remedy(Span("", "", scope=scope))
    assert setting in advice
    assert "SPAN_ONLY" not in advice


def test_only_a_word_is_negative_and_the_gates_own_results_are_no_feedback():
    labels = ["fail", "Thumbs-Down", "not_relevant", "pass", "false", "0", None]
    found = [feedback_of(evaluation(label, **{"gen_ai.evaluation.score.value": 0})) for label in labels]
    assert [each.is_negative for each in found] == [True] * 3 + [False] * 4
    assert feedback_of(evaluation("fail", **{"gate.verdict": "UNCERTAIN"})) is None


def cloudwatch(each):
    fields = {"traceId": each.trace_id, "spanId": each.span_id, "body": each.body, "timeUnixNano": 1}
    return json.dumps({"events": [{"message": json.dumps(fields | {"attributes": {"event.name": each.name}})}]})


@pytest.mark.parametrize("logs_name", ["a", "z"])
@pytest.mark.parametrize(
    "logs",
    [
        log_request(messages(SPAN)).SerializeToString(),
        MessageToJson(log_request(details(whole()))),
        cloudwatch(STRANDS),
    ],
    ids=["protobuf", "json", "agentcore"],
)
def test_check_joins_the_logs_among_its_files(logs, logs_name, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "m").write_text(MessageToJson(trace_request(SPAN)))
    (folder / logs_name).write_bytes(logs if isinstance(logs, bytes) else logs.encode())
    (folder / "others").write_text(MessageToJson(log_request([*messages(whole(1)), evaluation("fail", SPAN)])))
    done = run("check", folder, folder / logs_name, "--judge-price", "0", "--queue", tmp_path / "queue.db")
    assert "log records of 1 span that no file has" in done.stdout, done.stderr
    assert stored(tmp_path / "queue.db").lines == [("user", QUESTION), ("assistant", ANSWER)]
    assert "Feedback  1 attached" in run("queue", "stats", "--queue", tmp_path / "queue.db").stdout


def test_missing_token_counts_are_not_blamed_on_the_price(tmp_path):
    (path := tmp_path / "spans.json").write_text(MessageToJson(trace_request(whole(tokens=None))))
    said = run("check", path, "--judge-price", "0.001", "--queue", tmp_path / "queue.db").stderr
    assert "include_usage" in said
    assert "prices" not in said
