"""Delivery from a worker inside a service, under the service's own instrumentation."""

import json
import os
import subprocess
import sys

from otel_gate.store.deliveries import Outbox
from tests.publish.langfuse_server import langfuse_server
from tests.store.deliveries import judge

SERVICE = """
import json, sys, httpx
from opentelemetry import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from otel_gate import GateSpanProcessor
from otel_gate.publish.events import _api, _export, _sdk

provider, spans = TracerProvider(resource=Resource({"service.name": "shop"})), InMemorySpanExporter()
gate = GateSpanProcessor(queue=sys.argv[1], judge="jev:house", judge_price=1, results_to="langfuse")
provider.add_span_processor(gate)
provider.add_span_processor(SimpleSpanProcessor(spans))
tracer = provider.get_tracer("shop")
# Instrumentation at its rudest: it ignores the request not to trace.
httpx.Client.send = tracer.start_as_current_span("http")(httpx.Client.send)

logs, records = _sdk.LoggerProvider(), _export.InMemoryLogRecordExporter()
logs.add_log_record_processor(_export.BatchLogRecordProcessor(records))
_api.set_logger_provider(logs)

step = tracer.start_span("step", attributes={"gate.output": '{"a": 1}'})
step.end()
provider.shutdown()
print(json.dumps({
    "step": trace.format_span_id(step.context.span_id),
    "spans": [span.name for span in spans.get_finished_spans()],
    "records": [trace.format_span_id(each.log_record.span_id) for each in records.get_finished_logs()],
}))
"""


def test_a_service_sends_its_own_results_before_it_exits_and_traces_none_of_that(api, queue):
    judge(queue, [1], service="bank")
    with langfuse_server() as server:
        command = [sys.executable, "-c", SERVICE, queue.name]
        done = subprocess.run(command, env=os.environ | server.environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    seen = json.loads(done.stdout)
    assert [score["observationId"] for score in server.scores.values()] == seen["records"] == [seen["step"]]
    assert seen["spans"] == ["step"]


def test_a_record_stays_in_the_queue_if_the_logger_provider_is_shut_down_first_at_exit(api, queue):
    with langfuse_server() as server:
        script = SERVICE.partition("provider.shutdown()")[0]
        subprocess.run([sys.executable, "-c", script, queue.name], env=os.environ | server.environment, check=True)
    assert (len(server.scores), Outbox(queue, "otlp").conversations_waiting()) == (1, 1)
