"""Takes a chat of several turns through the processor and a real `otel-gate work`."""

import json
import subprocess
import sys

from opentelemetry.sdk.trace import TracerProvider

from otel_gate import GateSpanProcessor
from tests.integration.programs import environment

TURNS = [("Capital of France?", "Paris."), ("Legs on a spider?", "Six."), ("And on an ant?", "Six as well.")]


def judged(folder, *flags, padding=0, env=None):
    """The results of its steps. `padding` lengthens the first question by that many words."""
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
    results = [job["result"] for job in json.loads(_otel_gate(folder, "queue", "list", "--format", "json"))]
    assert len(results) == len(TURNS)
    for result in results:
        assert result["error"] is None and result["answers"].keys() >= {"sound", "fault"}
    return results


def _message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _otel_gate(folder, *arguments, env=None):
    command = [sys.executable, "-m", "otel_gate", *arguments, "--queue", "queue.db"]
    return subprocess.run(command, cwd=folder, env=environment(**env or {}), stdout=subprocess.PIPE, check=True).stdout
