"""The official instrumentations, with content only in log records, give what content on spans gives at each door."""

import subprocess
from urllib.request import Request, urlopen

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from otel_gate.store import QueueError
from tests.integration.backend import backend, verdict
from tests.integration.pipeline import pipeline, url
from tests.integration.programs import ROOT, TOOLS, environment, eventually, gate
from tests.logs.stored import stored
from tests.processor.scripted_model import scripted_model
from tests.store.helpers import run

AGENTS, INSTALLED = ROOT / "tests" / "integration" / "logged", TOOLS / "logged"
SCRIPT = [("get_order", {"id": 7}), ("refund_order", {"id": 7}), "The refund is on its way.", "  ", "Anything else?"]
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
PYTHON = [INSTALLED / "python" / "bin" / "python", AGENTS / "agent.py"]
LATEST = {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"}
PRODUCERS = {
    "spans": (PYTHON, LATEST | {CAPTURE: "SPAN_ONLY"}),
    "python-details": (PYTHON, LATEST | {CAPTURE: "EVENT_ONLY"}),
    "python-messages": (PYTHON, {CAPTURE: "true"}),
    "python-off": (PYTHON, {}),
    "javascript": (["node", AGENTS / "agent.cjs"], {CAPTURE: "true", "NODE_PATH": INSTALLED / "node_modules"}),
}
IN_LOGS = ["python-details", "python-messages", "javascript"]


def play(producer, door, endpoint, queue="none"):
    command, variables = PRODUCERS[producer]
    with scripted_model(*SCRIPT) as model:
        env = environment(OPENAI_BASE_URL=model, OPENAI_API_KEY="none", PYTHONPATH=ROOT, **variables)
        env |= {"OTEL_SERVICE_NAME": "shop", "OTEL_METRICS_EXPORTER": "none", "OTEL_NODE_RESOURCE_DETECTORS": "env"}
        env |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_GATE_QUEUE": str(queue)}
        done = subprocess.run([*command, door, str(len(SCRIPT))], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def on_spans(tmp_path_factory):
    queue = tmp_path_factory.mktemp("spans") / "queue.db"
    with backend() as sink:
        play("spans", "install", sink.url, queue)
    found = stored(queue)
    assert [rule for _, rule, _ in found.steps] == [
        *("read_only_calls", "state_change", "final_answer", "empty_answer", "question_only")
    ]
    return found


@pytest.mark.parametrize("door", ["install", "install-with-logs"])
@pytest.mark.parametrize("producer", IN_LOGS[:2])
def test_through_install(producer, door, on_spans, tmp_path):
    with backend() as sink:
        play(producer, door, sink.url, tmp_path / "queue.db")
    assert stored(tmp_path / "queue.db") == on_spans
    assert [verdict(span) for span in sink.spans] == [*(each for each, _, _ in on_spans.steps), None]
    assert b"Refund order 7" not in b"".join(span.SerializeToString() for span in sink.spans)
    assert bool(sink.logs) == (door == "install-with-logs")


def test_with_content_off_the_advice_names_the_setting_that_works(tmp_path):
    with backend() as sink:
        said = play("python-off", "install", sink.url, tmp_path / "queue.db")
    assert f"{CAPTURE}=true" in said
    assert stored(tmp_path / "queue.db").lost == {"no_content": len(SCRIPT)}


@pytest.mark.parametrize("producer", IN_LOGS)
def test_through_a_collector_and_the_sidecar(producer, on_spans, tmp_path):
    queue = tmp_path / "queue.db"
    with (
        pipeline(tmp_path, "sidecar.yaml") as ends,
        gate(tmp_path, ends.gate, "--forward", url(ends.gated), "--queue", queue),
    ):
        play(producer, "export", url(ends.http))

        def is_stored_and_passed_on():
            assert stored(queue) == on_spans
            assert len(ends.backend) == len(SCRIPT) + 1
            assert len(ends.logs) >= len(SCRIPT)

        eventually(is_stored_and_passed_on, also=[QueueError])
    assert b"Refund order 7" not in b"".join(span.SerializeToString() for span in ends.backend)


@pytest.mark.parametrize("producer", IN_LOGS)
def test_through_check_and_the_sidecar_in_either_order(producer, on_spans, tmp_path):
    with pipeline(tmp_path, "processor.yaml") as ends:  # it turns whatever the SDK sends into protobuf
        play(producer, "export", url(ends.http))

        def has_both():
            assert len(ends.backend) > len(SCRIPT)
            assert sum(b"Anything else?" in log.SerializeToString() for log in ends.logs)

        eventually(has_both)
    for name, reverse in (("logs-first", False), ("spans-first", True)):
        (folder := tmp_path / name).mkdir()
        requests = sorted(ends.bodies, key=lambda each: each[0], reverse=reverse)
        for number, (_, body) in enumerate(requests):
            (folder / f"{number:03}.pb").write_bytes(body)
        done = run("check", folder, "--judge-price", "0", "--queue", tmp_path / f"{name}.db")
        assert done.returncode == 0, done.stdout + done.stderr
        assert stored(tmp_path / f"{name}.db") == on_spans
        with gate(tmp_path, ends.gate, "--queue", tmp_path / f"{name}-live.db"):
            for path, body in requests:
                urlopen(Request(url(ends.gate) + path, body, {"Content-Type": "application/x-protobuf"}))
        assert stored(tmp_path / f"{name}-live.db") == on_spans


def test_only_genai_records_need_the_gate_and_each_log_arrives_once(tmp_path):
    request = ExportLogsServiceRequest()
    logs = request.resource_logs.add().scope_logs.add().log_records
    logs.add(body={"string_value": "plain"})
    logs.add(body={"string_value": "event"}, event_name="checkout")
    logs.add(body={"string_value": "by field"}, event_name="gen_ai.choice")
    named = {"key": "event.name", "value": {"string_value": "gen_ai.evaluation.result"}}
    logs.add(body={"string_value": "by attribute"}, attributes=[named])

    def arrived(*bodies):
        assert sorted(log.body.string_value for log in ends.logs) == sorted(bodies)

    with pipeline(tmp_path, "sidecar.yaml") as ends:
        headers = {"Content-Type": "application/x-protobuf"}
        urlopen(Request(f"{url(ends.http)}/v1/logs", request.SerializeToString(), headers))
        eventually(lambda: arrived("plain", "event"))
        with gate(tmp_path, ends.gate, "--forward", url(ends.gated), "--queue", "none"):
            eventually(lambda: arrived("plain", "event", "by field", "by attribute"))
