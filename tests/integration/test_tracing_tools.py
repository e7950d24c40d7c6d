"""The drop-in under each real tracing tool. Every exporter points at a loopback receiver."""

import subprocess
import sys

import pytest

from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.integration.backend import backend, verdict
from tests.integration.programs import ROOT, TOOLS, environment

# Each tool's set-up defines step(), which ends one UNCERTAIN step through that tool's own API.
PRELUDE = """
import os
from opentelemetry import trace
import otel_gate

URL = os.environ["RECEIVER"]
early_tracer = trace.get_tracer("early")
def answer():
    otel_gate.declare(output={"draft": "Hello"})
"""
SET_UPS = {
    "sdk": """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
trace.set_tracer_provider(provider)
step = early_tracer.start_as_current_span("step")(answer)
""",
    "phoenix": """
from opentelemetry.sdk.resources import Resource
from phoenix.otel import register
provider = register(endpoint=f"{URL}/v1/traces", resource=Resource({"service.name": "shop"}))
step = early_tracer.start_as_current_span("step")(answer)
""",
    "phoenix, not global": """
from opentelemetry.sdk.resources import Resource
from phoenix.otel import register
resource = Resource({"service.name": "shop"})
provider = register(endpoint=f"{URL}/v1/traces", resource=resource, batch=True, set_global_tracer_provider=False)
step = early_tracer.start_as_current_span("request")(provider.get_tracer("app").chain(answer))
""",
    "logfire": """
import logfire
os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = URL
logfire.configure(send_to_logfire=False, console=False, service_name="first")
logfire.configure(send_to_logfire=False, console=False, service_name="shop")
step = logfire.instrument("step")(answer)
""",
    "langfuse": """
from langfuse import Langfuse, observe
os.environ["OTEL_SERVICE_NAME"] = "shop"
Langfuse(public_key="pk-lf-none", secret_key="sk-lf-none", base_url=URL)
step = observe(answer)
""",
    "traceloop": """
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import task, tool
Traceloop.init("shop", api_endpoint=URL, telemetry_enabled=False)
step = task("step")(answer)
""",
    "mlflow": """
os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{URL}/v1/traces"
os.environ |= {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf", "OTEL_SERVICE_NAME": "shop"}
import mlflow
mlflow.set_tracking_uri(URL)
@mlflow.trace
def step():
    mlflow.get_current_active_span().set_attribute("gate.output", {"draft": "Hello"})
mlflow.tracing.enable()
""",
}
SET_UPS["mlflow, global"] = 'os.environ["MLFLOW_USE_DEFAULT_TRACER_PROVIDER"] = "false"' + SET_UPS["mlflow"]
NO_TELEMETRY = {"DO_NOT_TRACK": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "TRACELOOP_TELEMETRY": "false"}
INSTALL = "otel_gate.install()\n"
ADD = "trace.get_tracer_provider().add_span_processor(otel_gate.GateSpanProcessor())\n"


# How each tool marks a function as a tool call, with nothing declared.
TOOL_DECORATORS = {
    "phoenix": "provider.get_tracer('app').tool",
    "langfuse": "observe(as_type='tool')",
    "traceloop": "tool()",
    "mlflow": "mlflow.trace(span_type='TOOL')",
}


def exported_steps(tool, code, folder):
    name = tool.split(",")[0]
    python = sys.executable if name == "sdk" else TOOLS / "tracing-tools" / name / "bin" / "python"
    (folder / "app.py").write_text(PRELUDE + code + "for _ in range(3): step()\n")
    with backend() as receiver:
        variables = environment(
            RECEIVER=receiver.url, PYTHONPATH=ROOT, HOME=folder, OTEL_GATE_QUEUE="queue.db", **NO_TELEMETRY
        )
        variables["PHOENIX_COLLECTOR_ENDPOINT"] = receiver.url
        done = subprocess.run([python, "app.py"], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert not any(trouble in done.stderr for trouble in ("Traceback", "Overriding", "gate")), done.stderr
    return [span for span in receiver.spans if verdict(span)]


def gates_and_exports(tool, code, folder):
    """Three steps reach the tool's own exporter tagged, under the tool's own service name, and are queued once."""
    steps = exported_steps(tool, code, folder)
    assert [(verdict(span), span.parent_span_id) for span in steps] == [("UNCERTAIN", b"")] * 3
    with open_queue(Settings(queue=str(folder / "queue.db")), "read") as queue:
        queued = sorted((step.span_id, each.service) for each in queue.conversations() for step in each.steps)
    assert queued == sorted((span.span_id.hex(), "shop") for span in steps)


@pytest.mark.parametrize("order", ["before", "after"])
@pytest.mark.parametrize("tool", SET_UPS)
def test_install_works_before_and_after_the_tools_set_up(tool, order, tmp_path):
    gates_and_exports(tool, INSTALL + SET_UPS[tool] if order == "before" else SET_UPS[tool] + INSTALL, tmp_path)


@pytest.mark.parametrize("tool", ["phoenix", "logfire", "langfuse", "traceloop", "mlflow, global"])
def test_the_processor_can_be_added_to_the_tools_provider(tool, tmp_path):
    gates_and_exports(tool, SET_UPS[tool] + ADD, tmp_path)


@pytest.mark.parametrize("tool", TOOL_DECORATORS)
def test_the_tools_own_spans_are_triaged(tool, tmp_path):
    code = f"""
results = iter(["3 kg", "Error: no such parcel", "4 kg"])
parcels = iter(range(3))
@{TOOL_DECORATORS[tool]}
def get_parcel(parcel: int):
    return next(results)
step = lambda: get_parcel(next(parcels))
"""
    assert list(map(verdict, exported_steps(tool, INSTALL + SET_UPS[tool] + code, tmp_path))) == ["OK", "BAD", "OK"]


def test_the_gates_metrics_go_to_logfires_provider(tmp_path):
    code = """
import logfire
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
reader = InMemoryMetricReader()
logfire.configure(send_to_logfire=False, console=False, metrics=logfire.MetricsOptions(additional_readers=[reader]))
def step():
    logfire.instrument("step")(answer)()
    assert "gate.steps" in reader.get_metrics_data().to_json()
"""
    exported_steps("logfire", INSTALL + code, tmp_path)


def test_a_gate_made_before_phoenix_is_imported_keeps_its_exporter(tmp_path):
    code = f"gate = otel_gate.GateSpanProcessor()\n{SET_UPS['phoenix']}provider.add_span_processor(gate)\n"
    gates_and_exports("phoenix", code, tmp_path)


def test_phoenix_still_gives_up_its_exporter_for_any_other_processor(tmp_path):
    code = """
from phoenix.otel import SimpleSpanProcessor
provider.add_span_processor(SimpleSpanProcessor(endpoint=f"{URL}/v1/traces"))
"""
    gates_and_exports("phoenix", SET_UPS["phoenix"] + ADD + code, tmp_path)  # each span would arrive twice


@pytest.mark.parametrize("also", ["", INSTALL])
def test_the_processor_works_among_logfires_additional_processors(also, tmp_path):
    code = SET_UPS["logfire"].replace('"shop"', '"shop", additional_span_processors=[otel_gate.GateSpanProcessor()]')
    gates_and_exports("logfire", also + code, tmp_path)
