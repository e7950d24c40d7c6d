import re
import subprocess
import sys
import time

from otel_gate.model.job import Charge, Job
from otel_gate.store.records import Offer, Result

TRACE = "ab" * 16
COMMAND = [sys.executable, "-m", "otel_gate"]


def job(number, risk=0.5, **fields):
    defaults = {
        "service": "shop",
        "verdict": "UNCERTAIN",
        "rule": "final_answer",
        "reason": "a final answer",
        "evidence": {"task": "refund the order", "step": f"step-{number}-end"},
    }
    return Job(trace_id=TRACE, span_id=f"{number:016x}", risk=risk, **defaults | fields)


def key(number):
    return f"{TRACE}:{number:016x}"


def charge(number, usd):
    return Charge(TRACE, f"{number:016x}", usd)


def offers(numbers, usd=0.0):
    return {key(number): Offer(usd, f"digest {number}") for number in numbers}


def result(outcome="pass", **fields):
    return Result(outcome=outcome, judge="test", judged_at=1.0, **fields)


def states(queue):
    """The states that hold jobs, once the kept counts are seen to match the jobs themselves."""
    listed = [entry.state for entry in queue.entries()]
    counted = {state.value: count for state, (count, _) in queue.snapshot().states.items() if count}
    assert counted == {state.value: listed.count(state) for state in set(listed)}
    return counted


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def number_in(request):
    """Which job a request to the judge is about."""
    return int(re.search(r"step-(\d+)-end", request.text)[1])
