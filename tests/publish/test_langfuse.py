"""The real client, against a fake of the server."""

import os
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.metrics.ledger import Ledger
from otel_gate.model.errors import SettingsError
from otel_gate.settings import load_settings
from otel_gate.store.deliveries import Outbox
from otel_gate.worker import BackgroundWorker
from otel_gate.worker.publisher import Publisher
from tests.publish.langfuse_server import SECRET_KEY, langfuse_server
from tests.store.deliveries import judge, label
from tests.store.helpers import TRACE, batch, job, run, wait_for


@pytest.fixture
def server(monkeypatch):
    with langfuse_server() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


def publish(queue):
    publisher = Publisher(load_settings(queue=queue.name, results_to="langfuse"), Ledger())
    publisher.start()
    publisher.finish(60, linger=0.01)
    return publisher.tools[0]


def shown(server):
    return sorted((score["name"], score["value"], score["comment"]) for score in server.scores.values())


def test_a_result_becomes_a_score_on_its_observation(server, queue, monkeypatch):
    monkeypatch.setenv("LANGFUSE_TRACING_ENVIRONMENT", "staging")
    judge(queue, [1], explanation="Nothing supports it.", score=0.1, answers={"fault": {"choice": "unsupported"}})
    publish(queue)
    [score] = server.scores.values()
    assert shown(server) == [("step_soundness", "fail", "Nothing supports it.")]
    assert (score["traceId"], score["observationId"], score["environment"]) == (TRACE, f"{1:016x}", "staging")
    assert {"gate.judge.answer.fault": "unsupported", "gate.judge.probability": 0.1}.items() <= score[
        "metadata"
    ].items()


def test_a_label_is_replaced_and_deleted_beside_the_result(server, queue):
    result = ("step_soundness", "fail", "")
    judge(queue, [1])
    for outcome, note in (("pass", "It asked first."), ("fail", ""), (None, ""), ("pass", "")):
        label(queue, 1, outcome, note)
        publish(queue)
        assert shown(server) == [result] + [("step_soundness_label", outcome, note)] * bool(outcome)


def test_a_result_that_is_sent_again_after_a_crash_does_not_double(server, queue):
    judge(queue, [1])
    answers = Outbox(queue, "langfuse").take(9, hold_seconds=0)
    list(Publisher(load_settings(queue=queue.name, results_to="langfuse"), Ledger()).tools[0]._target.send(answers))
    publish(queue)
    assert (len(server.headers_seen), len(server.scores)) == (2, 1)


def test_scores_that_a_207_rejects_are_counted_and_not_sent_again(server, queue, monkeypatch):
    monkeypatch.setattr(
        "tests.publish.langfuse_server.fault_in", lambda score: score["observationId"][-1] == "2" and "no"
    )
    judge(queue, [1, 2])
    tool = publish(queue)
    assert (tool.delivered, tool.given_up, tool.left_waiting, len(server.headers_seen)) == (1, 1, 0, 1)


@pytest.mark.parametrize(
    ("variable", "value"), [("SECRET_KEY", " "), ("BASE_URL", "127.0.0.1:1"), ("TRACING_ENVIRONMENT", "Prod 1")]
)
def test_a_wrong_variable_is_named_before_anything_is_sent(server, queue, monkeypatch, variable, value):
    monkeypatch.setenv(f"LANGFUSE_{variable}", value)
    with pytest.raises(SettingsError, match=f"LANGFUSE_{variable}"):
        publish(queue)


def test_judging_goes_on_while_the_tool_hangs(server, queue, api, monkeypatch):
    asked, released = threading.Event(), threading.Event()
    monkeypatch.setattr("tests.publish.langfuse_server.fault_in", lambda _: asked.set() or not released.wait(60))
    settings = load_settings(queue=queue.name, judge="jev:house", judge_price=1, results_to="langfuse")
    worker = BackgroundWorker(settings, Ledger(), MeterProvider().get_meter("test"))
    queue.put(batch([job(0)]))
    worker.start()
    try:
        assert asked.wait(60)
        queue.put(batch([job(number) for number in range(1, 10)]))
        wait_for(lambda: queue.snapshot().states["done"] == 10)
        assert not server.scores
    finally:
        released.set()
        worker.stop(60)
    assert len(server.scores) == 10


def test_work_needs_no_judge_for_labels_and_fails_until_they_are_delivered(server, queue):
    queue.put(batch([job(1)]))
    label(queue, 1, "fail")
    command = ["work", "--once", "--queue", queue.name, "--results-to", "langfuse"]
    refused = run(*command, env=os.environ | {"LANGFUSE_SECRET_KEY": SECRET_KEY + "-old"})
    assert (refused.returncode, refused.stdout) == (2, "Sent 0 to langfuse. Conversations still to send: 1.\n")
    assert "answered 401" in refused.stderr and SECRET_KEY not in refused.stderr
    done = run(*command)
    assert (done.returncode, done.stdout) == (0, "Sent 1 to langfuse.\n")
    assert shown(server) == [("step_soundness_label", "fail", "")]
