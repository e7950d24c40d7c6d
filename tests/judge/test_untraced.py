import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider

from otel_gate.judge.untraced import untraced
from otel_gate.model.span import JUDGE_TRACE_PREFIX
from tests.judge.examples import QUESTIONS, STATE


def test_the_judges_calls_never_enter_the_gate_of_an_instrumented_service(api):
    command = [sys.executable, "-m", "tests.judge.instrumented_service"]
    left = json.loads(subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True).stdout)
    assert [verdict is not None for _, verdict in left["own_calls"]] == [True, True]
    assert left["judge_calls"] == []
    # Anthropic's built-in spans ignore suppression, and this service samples everything.
    ((trace_id, verdict),) = left["calls_that_ignore_suppression"]
    assert trace_id.startswith(JUDGE_TRACE_PREFIX) and verdict is None


def test_the_default_sampler_drops_a_span_made_during_a_judges_call():
    tracer = TracerProvider().get_tracer("library")
    with untraced():
        assert not tracer.start_span("call").is_recording()
    assert tracer.start_span("call").is_recording()


@pytest.mark.parametrize("name", ["jev", "openai", "anthropic"])
def test_debug_logs_hold_neither_the_state_nor_a_key(judge, caplog, name):
    caplog.set_level(logging.DEBUG)
    judge(name).ask(STATE, QUESTIONS)
    assert "HTTP Request" in caplog.text
    assert "charged" not in caplog.text and "secret" not in caplog.text
