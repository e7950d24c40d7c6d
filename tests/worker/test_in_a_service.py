import subprocess
import sys

from tests.store.helpers import states

SERVICE = """
import os, sys, time
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from otel_gate import GateSpanProcessor
from otel_gate.store import open_queue
from otel_gate.settings import Settings

provider = TracerProvider(resource=Resource({"service.name": "shop"}))
provider.add_span_processor(GateSpanProcessor(queue=sys.argv[1], judge="jev:house", judge_price=1, quiet_seconds=0))

def serve(until_done):
    for number in range(10):
        provider.get_tracer("shop").start_span("step", attributes={"gate.output": f'{{"a": {time.time_ns()}}}'}).end()
    provider.force_flush()
    with open_queue(Settings(queue=sys.argv[1])) as queue:
        while queue.snapshot().states["done"] < until_done:
            time.sleep(0.01)

serve(10)
child = os.fork()
serve(30)
if child:
    assert os.waitpid(child, 0)[1] == 0
"""


def run_service(queue, first=""):
    command = [sys.executable, "-W", "ignore", "-c", first + SERVICE, queue.name]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_service_that_forks_judges_each_of_its_steps_once_and_exits_quietly(api, queue):
    done = run_service(queue)
    assert (done.returncode, done.stderr) == (0, "")
    assert (states(queue), len(api.requests)) == ({"done": 30}, 30)


def test_a_gevent_service_is_told_to_run_the_worker_apart(api, queue):
    done = run_service(queue, "from gevent import monkey; monkey.patch_all()")
    assert "SettingsError: judge: a gevent process cannot run the worker" in done.stderr


UNNAMED = """
import sys
from opentelemetry.sdk.trace import TracerProvider
from otel_gate import GateSpanProcessor

provider = TracerProvider()
provider.add_span_processor(GateSpanProcessor(**{"judge": "jev:house", "judge_price": 0} if sys.argv[2:] else {}))
provider.get_tracer("app").start_span("step", attributes={"gate.output": f'{{"a": "{sys.argv[1]}"}}'}).end()
"""


def test_a_program_with_no_service_name_judges_its_own_earlier_runs_and_no_other_programs(api, tmp_path):
    for name, *arguments in (("diary", "private"), ("shop", "first"), ("shop", "second", "judged")):
        (script := tmp_path / f"{name}.py").write_text(UNNAMED)
        subprocess.run([sys.executable, script, *arguments], check=True, timeout=120)
    sent = " ".join(request.text for request in api.requests)
    assert [word in sent for word in ("private", "first", "second")] == [False, True, True]


def test_a_hosted_judge_is_still_reached_at_the_services_exit(api, queue):
    service = """
import sys
from opentelemetry.sdk.trace import TracerProvider
from otel_gate import GateSpanProcessor

provider = TracerProvider()
provider.add_span_processor(GateSpanProcessor(queue=sys.argv[1], judge="openai:house", judge_price=0))
provider.get_tracer("shop").start_span("step", attributes={"gate.output": '{"a": 1}'}).end()
"""
    done = subprocess.run([sys.executable, "-c", service, queue.name], capture_output=True, text=True, timeout=120)
    assert (done.stderr, states(queue)) == ("", {"done": 1})
