"""From a real agent, through the worker, to what real Phoenix and MLflow servers then show."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_gate import GateSpanProcessor
from otel_gate.cli.export import export
from otel_gate.model.conversation import Label
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.labels import set_labels
from tests.cli.invoking import invoke
from tests.integration.programs import TOOLS, environment, eventually, free_port, running
from tests.judge.fakes import EXPLANATION, Pick
from tests.processor.scripted_model import scripted_model
from tests.processor.test_frameworks import LOOKUP, langgraph
from tests.store.helpers import entries

SERVERS = TOOLS / "result-servers"
NO_CALLS_HOME = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "DO_NOT_TRACK": "true",
}
JUDGE = ["--judge", "jev:house", "--explain", "openai:house", "--judge-price", "0"]
RESULT = ("step_soundness", "judge", "fail", EXPLANATION)


def get(url):
    try:
        with urlopen(url, timeout=60) as response:
            return json.load(response)
    except HTTPError as error:
        raise AssertionError(f"{url}: {error.code} {error.read()}") from error


class Phoenix:
    headers = None

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.variables = {"PHOENIX_COLLECTOR_ENDPOINT": self.url}
        self.command = [SERVERS / "phoenix/bin/phoenix", "serve"]
        self.settings = {"PHOENIX_HOST": "127.0.0.1", "PHOENIX_PORT": port, "PHOENIX_GRPC_PORT": free_port()}
        self.settings |= {"PHOENIX_WORKING_DIR": "phoenix"}

    def shown(self, step):
        found = get(f"{self.url}/v1/projects/default/span_annotations?span_ids={step.span_id}")["data"]
        by = {"LLM": "judge", "HUMAN": "person"}
        return sorted(
            (each["name"], by[each["annotator_kind"]], each["result"]["label"], each["result"]["explanation"])
            for each in found
        )


class MLflow:
    def __init__(self, port):
        self.url, self.headers = f"http://127.0.0.1:{port}", {"x-mlflow-experiment-id": "0"}
        self.variables = {"MLFLOW_TRACKING_URI": self.url}
        self.command = [SERVERS / "mlflow/bin/mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
        self.command += ["--backend-store-uri", "sqlite:///mlflow.db"]
        self.settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}

    def shown(self, step):
        info = get(f"{self.url}/api/3.0/mlflow/traces/tr-{step.trace_id}")["trace"]["trace_info"]
        by = {"LLM_JUDGE": "judge", "HUMAN": "person"}
        return sorted(
            (
                each["assessment_name"],
                by[each["source"]["source_type"]],
                each["feedback"]["value"],
                each.get("rationale"),
            )
            for each in info.get("assessments", [])
            if each["span_id"] == step.span_id
        )


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    """Both servers, by name. They start side by side, since each takes a while."""
    folder, ports = tmp_path_factory.mktemp("tools"), [free_port(), free_port()]
    tools = {"phoenix": Phoenix(ports[0]), "mlflow": MLflow(ports[1])}
    with ExitStack() as stack:
        for tool in tools.values():
            tool.process = stack.enter_context(running(folder, tool.command, env=tool.settings | NO_CALLS_HOME))
        for tool, path in zip(tools.values(), ("healthz", "health"), strict=True):
            eventually(lambda tool=tool, path=path: is_up(tool, path), 240)
        yield tools


def is_up(tool, path):
    if tool.process.poll() is not None:
        raise RuntimeError(tool.process.log.read_text())
    try:
        urlopen(f"{tool.url}/{path}", timeout=60).close()
    except OSError as error:
        raise AssertionError(tool.process.log.read_text()) from error


class Run:
    """One run of a LangGraph agent under the gate. Its spans reach the tools only when `export` is called."""

    def __init__(self, tools, api, path):
        self.tools, self.path, self.spans = tools, path, InMemorySpanExporter()
        api.decide = lambda _: Pick(0.1, option=1)
        provider = TracerProvider(resource=Resource({"service.name": "shop"}))
        provider.add_span_processor(GateSpanProcessor(queue=path))
        provider.add_span_processor(SimpleSpanProcessor(self.spans))
        with scripted_model(LOOKUP, "It is a light parcel, so the label will be free.") as url:
            langgraph(provider, url)
        provider.shutdown()
        self.variables = NO_CALLS_HOME | api.environment() | tools["phoenix"].variables | tools["mlflow"].variables
        with self.queue() as queue:
            [self.conversation], self.step = queue.conversations(), entries(queue)[-1]

    @contextmanager
    def queue(self):
        with open_queue(Settings(queue=str(self.path))) as queue:
            yield queue

    def export(self):
        for tool in self.tools.values():
            exporter = OTLPSpanExporter(f"{tool.url}/v1/traces", headers=tool.headers, timeout=60)
            assert exporter.export(self.spans.get_finished_spans()).name == "SUCCESS"
        eventually(self.shown)

    def command(self, *options):
        targets = ["--results-to", "phoenix", "--results-to", "mlflow"]
        return [sys.executable, "-m", "otel_gate", "work", "--queue", self.path, *targets, *options]

    def work(self, *options, **variables):
        env = environment(**self.variables | variables)
        return subprocess.run(self.command("--once", *options), env=env, capture_output=True, text=True, timeout=200)

    def label(self, outcome, note=""):
        with self.queue() as queue:
            set_labels(queue, {self.conversation.key: {self.step.id: outcome and Label(outcome, 1.0, note)}})

    def shown(self):
        phoenix, mlflow = (tool.shown(self.step) for tool in self.tools.values())
        assert phoenix == mlflow
        return phoenix

    def shows(self, *expected):
        def shows():
            assert self.shown() == list(expected)

        eventually(shows)


@pytest.fixture
def run(tools, api, tmp_path):
    return Run(tools, api, tmp_path / "queue.db")


def test_a_result_outlives_an_outage_and_a_late_span_and_never_doubles(run):
    nowhere = f"http://127.0.0.1:{free_port()}"
    down = run.work(*JUDGE, PHOENIX_COLLECTOR_ENDPOINT=nowhere, MLFLOW_TRACKING_URI=nowhere)
    assert (down.returncode, down.stderr.count("cannot be reached")) == (2, 4), down.stderr

    early = run.work()
    assert early.returncode == 0, early.stderr
    assert early.stdout.splitlines() == [f"Sent 0 to {name}. Conversations still to send: 1." for name in run.tools]

    run.export()
    done = run.work()
    assert (done.returncode, run.shown()) == (0, [RESULT]), done.stderr

    # As if the worker had died before it could record that.
    with run.queue() as queue:
        queue.update([run.conversation.key], lambda conversation: [s.result_sent.clear() for s in conversation.steps])
    again = run.work()
    assert "Sent 0" not in again.stdout and (again.stdout, run.shown()) == (done.stdout, [RESULT])


def test_two_running_workers_follow_a_label_as_it_changes_and_goes(run, tmp_path):
    with ExitStack() as stack:
        workers = [stack.enter_context(running(tmp_path, run.command(*JUDGE), env=run.variables)) for _ in range(2)]
        run.export()
        run.shows(RESULT)
        for outcome, note in (("pass", "Light parcels do go free. 免费"), ("fail", None), (None, None), ("pass", None)):
            run.label(outcome, note or "")
            run.shows(RESULT, *[("step_soundness_label", "person", outcome, note)] * bool(outcome))
    for worker in workers:
        assert worker.returncode == 0 and "wait in the queue" not in worker.log.read_text()


def test_an_address_that_is_another_server_is_not_taken_for_a_missing_span(run, tools):
    run.label("fail")
    swapped = run.work(PHOENIX_COLLECTOR_ENDPOINT=tools["mlflow"].url, MLFLOW_TRACKING_URI=tools["phoenix"].url)
    assert swapped.returncode == 2
    assert all(f"results for {name} wait in the queue" in swapped.stderr for name in tools), swapped.stderr


def test_an_export_is_imported_as_a_data_set(run, tools, tmp_path):
    run.export()
    run.label("fail", "a\u2028b")
    scripts = {
        "phoenix": "from phoenix.client import Client\n"
        "[row] = Client().datasets.create_dataset(name='faults', examples=rows).examples\n"
        "print(json.dumps([row['input'], row['output'], row['metadata']]))",
        "mlflow": "import mlflow\n"
        "[row] = mlflow.genai.datasets.create_dataset('faults').merge_records(rows).to_dict()['records']\n"
        "print(json.dumps([row['inputs'], row['outputs'], row['tags']]))",
    }
    for name, script in scripts.items():
        lines = invoke(export, "--queue", run.path, "--for", name).stdout
        command = [
            SERVERS / name / "bin/python",
            "-c",
            f"import json, sys\nrows = list(map(json.loads, sys.stdin))\n{script}",
        ]
        done = subprocess.run(
            command, input=lines, env=environment(**run.variables), cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        given, written, metadata = json.loads(done.stdout.splitlines()[-1])
        assert (given["messages"][-1]["role"], metadata["label"], metadata["note"]) == ("tool", "fail", "a\u2028b")
        assert "the label will be free" in written["messages"][0]["content"]
