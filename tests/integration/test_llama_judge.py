"""The judge against a real llama.cpp server. The model is tiny: this shows plumbing and token counts, not accuracy."""

import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_gate import GateSpanProcessor
from otel_gate.judge import Choice, Judge, TooLong
from otel_gate.judge.measure.items import read_items
from tests.integration.llama_server import MODEL, llama_server
from tests.integration.programs import environment

ITEMS = read_items(None, None)[:2]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), threads=1) as address:
        yield address


def otel_gate(folder, *arguments):
    command = [sys.executable, "-m", "otel_gate", *arguments]
    return subprocess.run(command, cwd=folder, env=environment(), stdout=subprocess.PIPE, check=True).stdout


@pytest.mark.parametrize(("name", "most_tokens"), [("llamacpp", 10), ("local", 10), (f"compatible:{MODEL}", 26)])
def test_three_questions_take_few_tokens_and_never_a_second_request(url, name, most_tokens):
    with Judge(name, url=url) as judge:
        for item in ITEMS:
            reply = judge.ask(item.state, item.questions)
            assert (reply.model, reply.calibrated, reply.retries) == (MODEL, False, 0)
            assert 3 <= reply.output_tokens <= most_tokens
            assert sum(reply.answers["fault"].probabilities.values()) == pytest.approx(1, abs=1e-4)


def test_the_server_enforces_the_schema_of_a_choice_too_wide_for_labels(url):
    options = dict.fromkeys(f"team {number}" for number in range(30))
    with Judge("llamacpp", url=url) as judge:
        reply = judge.ask("Send it to team 27.", {"team": Choice("Which team?", options)})
    assert reply.answers["team"].choice in options and reply.retries == 0


def test_a_state_beyond_the_context_concerns_that_request_alone(url):
    with Judge("llamacpp", url=url, price=1) as judge, pytest.raises(TooLong) as raised:
        judge.ask("word " * 5000, ITEMS[0].questions)
    assert raised.value.cost == 0


def test_the_worker_judges_queued_spans(url, tmp_path):
    provider = TracerProvider()
    provider.add_span_processor(GateSpanProcessor(queue=tmp_path / "queue.db"))
    span_ids = set()
    for question, answer in [("Capital of France?", "Paris."), ("Legs on a spider?", "Six."), ("2 + 2?", "Four.")]:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 4000,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": question}]}]),
            "gen_ai.output.messages": json.dumps(
                [{"role": "assistant", "parts": [{"type": "text", "content": answer}], "finish_reason": "stop"}]
            ),
        }
        with provider.get_tracer("agent").start_as_current_span("chat gpt-4o", attributes=attributes) as span:
            span_ids.add(f"{span.get_span_context().span_id:016x}")
    provider.shutdown()

    judge = ["--judge", f"llamacpp:{MODEL}", "--judge-url", url, "--judge-price", "0.0001", "--concurrency", "1"]
    otel_gate(tmp_path, "work", "--once", "--queue", "queue.db", *judge)

    jobs = json.loads(otel_gate(tmp_path, "queue", "list", "--queue", "queue.db", "--format", "json"))
    assert {job["span_id"] for job in jobs} == span_ids
    for result in (job["result"] for job in jobs):
        assert result["outcome"] in ("pass", "fail")
        assert (result["judge"], result["calibrated"], result["cost"]) == (f"llamacpp:{MODEL}", False, 0.0001)
        assert result["answers"].keys() == {"sound", "fault", "severity"}
