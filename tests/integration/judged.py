"""Takes a chat of several turns through the processor and a real `otel-gate work`."""

import json
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_gate import GateSpanProcessor
from otel_gate.worker.mistakes import LONGEST_SENTENCE
from tests.integration.programs import environment

TURNS = [("Capital of France?", "Paris."), ("Legs on a spider?", "Six."), ("And on an ant?", "Six as well.")]
CRITERIA = {"language": "Always answer in French.", "sources": "Name a source for each fact."}
each_kind_of_call = pytest.mark.parametrize(
    ("padding", "context", "criteria"),
    [(0, None, {}), (0, None, CRITERIA), (6000, 1024, CRITERIA)],
    ids=["whole", "with criteria", "longer than a small context"],
)


def judged(folder, *flags, padding=0, env=None):
    """Its jobs, as `queue list` gives them. `padding` lengthens the first question by that many words."""
    provider = TracerProvider()
    provider.add_span_processor(GateSpanProcessor(queue=folder / "queue.db"))
    history = []
    for question, answer in TURNS:
        history.append(_message("user", question + " Please do tell." * (0 if history else padding // 3)))
        reply = _message("assistant", answer)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": "quiz",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 40_000,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([reply | {"finish_reason": "stop"}]),
        }
        provider.get_tracer("agent").start_span("chat gpt-4o", attributes=attributes).end()
        history.append(reply)
    provider.shutdown()

    _otel_gate(folder, "work", "--once", *flags, env=env)
    jobs = json.loads(_otel_gate(folder, "queue", "list", "--format", "json"))
    assert [job["result"]["error"] for job in jobs] == [None] * len(TURNS)
    return jobs


def check_the_form_is_kept(folder, judge, url, padding, context, criteria):
    """Whatever a tiny model thinks of the chat, its first reply must be read as findings."""
    env = {"OTEL_GATE_JUDGE_CONTEXT": context or "", "OTEL_GATE_CRITERIA": json.dumps(criteria)}
    jobs = judged(folder, "--judge", judge, "--judge-url", url, "--judge-price", "0.003", padding=padding, env=env)
    assert {(job["result"]["judge"], job["result"]["calibrated"]) for job in jobs} == {(judge, False)}
    assert sum(job["result"]["cost"] for job in jobs) == pytest.approx(0.003)  # one request
    assert not any(job["failures"] for job in jobs)
    assert any(job["findings"] for job in jobs)
    for job in jobs:
        assert bool(job["result"]["explanation"]) == (job["result"]["outcome"] == "fail")
        for finding in job["findings"]:
            assert len(finding["what"].split()) > 1 and len(finding["what"]) <= LONGEST_SENTENCE
            assert finding["harm"] in ("minor", "serious") and finding["criterion"] in (None, *criteria)


def _message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _otel_gate(folder, *arguments, env=None):
    command = [sys.executable, "-m", "otel_gate", *arguments, "--queue", "queue.db"]
    return subprocess.run(command, cwd=folder, env=environment(**env or {}), stdout=subprocess.PIPE, check=True).stdout
