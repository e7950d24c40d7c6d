"""The configs in collector-config/, run by a real Collector."""

import subprocess
from collections import Counter
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
import yaml
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from tests.integration import traffic
from tests.integration.backend import verdict
from tests.integration.pipeline import CONFIGS, pipeline, url
from tests.integration.programs import environment, eventually, free_port, gate

RUNS = 4


def send(door, port):
    env = environment(OTEL_EXPORTER_OTLP_ENDPOINT=url(port), OTEL_GATE_QUEUE="none")
    subprocess.run(traffic.command(door, RUNS, 1000), env=env, check=True)


def wait_for(spans, count):
    def arrived():
        assert len(spans) >= count

    eventually(arrived)


def assert_each_span_came_once_and_steps_are_tagged(spans):
    assert len(spans) == len({span.span_id for span in spans}) == RUNS * traffic.SPANS_A_RUN
    assert Counter(map(verdict, spans)) == {name: count * RUNS for name, count in traffic.VERDICTS_A_RUN.items()}


def test_spans_pass_through_the_gate_to_the_backend_once(tmp_path):
    with pipeline(tmp_path, "sidecar.yaml") as ends, gate(tmp_path, ends.gate, "--forward", url(ends.gated)):
        send("plain", ends.http)
        wait_for(ends.backend, RUNS * traffic.SPANS_A_RUN)
    assert_each_span_came_once_and_steps_are_tagged(ends.backend)


def test_spans_sent_while_the_gate_is_down_arrive_when_it_is_back(tmp_path):
    with pipeline(tmp_path, "sidecar.yaml") as ends:
        send("plain", ends.http)
        assert ends.backend == []
        with gate(tmp_path, ends.gate, "--forward", url(ends.gated)):
            wait_for(ends.backend, RUNS * traffic.SPANS_A_RUN)
    assert_each_span_came_once_and_steps_are_tagged(ends.backend)


def test_a_collector_that_can_hold_no_more_for_the_gate_tells_clients_to_retry(tmp_path):
    small = {"exporters": {"otlp_http/gate": {"sending_queue": {"queue_size": 1}}}}
    body = b'{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": "chat"}]}]}]}'
    with pipeline(tmp_path, "sidecar.yaml", small) as ends:
        request = Request(f"{url(ends.http)}/v1/traces", body, {"Content-Type": "application/json"})
        assert urlopen(request).status == 200
        with pytest.raises(HTTPError, match="503"):
            urlopen(request)


def test_a_batch_of_long_prompts_beyond_the_collectors_default_limits_gets_through(tmp_path):
    with pipeline(tmp_path, "sidecar.yaml") as ends, gate(tmp_path, ends.gate, "--forward", url(ends.gated)):
        provider = TracerProvider()
        exporter = OTLPSpanExporter(url(ends.grpc), timeout=60)
        provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=60_000))
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.system_instructions": "Be kind. " * 6000}
        for _ in range(500):  # 27 MB
            provider.get_tracer("test").start_span("chat", attributes=attributes).end()
        provider.shutdown()
        wait_for(ends.backend, 500)
    assert all(map(verdict, ends.backend))


def test_the_evaluator_gets_only_uncertain_spans_and_the_backend_all(tmp_path):
    with pipeline(tmp_path, "processor.yaml") as ends:
        send("processor", ends.http)
        wait_for(ends.evaluator, RUNS * traffic.VERDICTS_A_RUN["UNCERTAIN"])
        wait_for(ends.backend, RUNS * traffic.SPANS_A_RUN)
    assert_each_span_came_once_and_steps_are_tagged(ends.backend)
    uncertain = [span.span_id for span in ends.backend if verdict(span) == "UNCERTAIN"]
    assert sorted(span.span_id for span in ends.evaluator) == sorted(uncertain)


def test_the_load_balanced_configs_exporter_settings_reach_a_gate(tmp_path):
    """The load-balancing exporter is not in the build. It makes one gRPC exporter a gate from these settings."""
    overlay, port = yaml.safe_load((CONFIGS / "load-balanced.yaml").read_text()), free_port()
    one_gate = overlay["exporters"]["load_balancing"]["protocol"]["otlp"] | {"endpoint": f"127.0.0.1:{port}"}
    overlay["exporters"] = {"otlp_grpc": one_gate}
    for to_gate in overlay["service"]["pipelines"].values():
        to_gate["exporters"] = ["otlp_grpc"]
    with (
        pipeline(tmp_path, "sidecar.yaml", overlay) as ends,
        gate(tmp_path, free_port(), "--grpc", f"127.0.0.1:{port}", "--forward", url(ends.gated)),
    ):
        send("plain", ends.http)
        wait_for(ends.backend, RUNS * traffic.SPANS_A_RUN)
    assert_each_span_came_once_and_steps_are_tagged(ends.backend)


@pytest.mark.parametrize("config", ["sidecar.yaml", "processor.yaml"])
def test_a_config_with_no_backend_named_is_refused_at_start(config):
    env = environment(BACKEND_ENDPOINT="", EVALUATOR_ENDPOINT=url(free_port()))
    done = subprocess.run(["otelcol-gate", "validate", "--config", CONFIGS / config], env=env, capture_output=True)
    assert done.returncode != 0
    assert b"otlp_http/backend" in done.stderr
