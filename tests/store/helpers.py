import re
import subprocess
import sys
import time
from pathlib import Path

from otel_gate.model.batch import Batch, ConversationName, Message, StepCount, StepRecord, TraceUpdate
from otel_gate.model.conversation import Line, Result, State, StoredStep, digest_of, id_of_step
from otel_gate.store.jobs import LeaseRequest, Settlement

TRACE = "ab" * 16
FORMAT_1, WRITTEN_AT = Path(__file__).parent / "format_1", 1_798_891_067
COMMAND = [sys.executable, "-m", "otel_gate"]


def message(role, text):
    return Message(Line(digest_of(role, text), role, len(text) // 4 + 3), text)


def step_id(number):
    return id_of_step(TRACE, f"{number:016x}")


def job(number, risk=0.5, *, text=None, within=None, service="shop", instructions="Be exact.", **fields):
    """A job in a conversation of its own, or `within` that of the job with that number."""
    defaults = {"verdict": "UNCERTAIN", "rule": "own_rule", "reason": "a final answer", "state": State.QUEUED}
    step = StoredStep(step_id(number), TRACE, f"{number:016x}", risk=risk, **defaults | fields)
    seen = [message("instructions", instructions), message("user", "Refund the order.")]
    name = ConversationName(service, f"chat-{number if within is None else within}", is_trace=True)
    return StepRecord(name, step, seen, [message("assistant", text or f"step-{number}-end")])


def charge(number, usd, service="shop"):
    return StepCount(f"charge-{number}", service, usd)


def batch(jobs=(), charges=(), *, closed=True):
    """The conversations are `closed` traces, which a worker need not wait for."""
    counts = [StepCount(each.step.id, each.name.service) for each in jobs]
    updates = [TraceUpdate(each.name.service, each.name.id) for each in jobs if closed]
    return Batch(list(jobs), [*counts, *charges], updates)


def key(number):
    return f"{TRACE}:{number:016x}"


def home(number, service="shop"):
    """The key of a job's own conversation."""
    return job(number, service=service).name.key


def lease_requests(numbers, usd=0.0, digest=None, service="shop"):
    return [
        LeaseRequest(home(number, service), [step_id(number)], usd, digest or f"digest {number}") for number in numbers
    ]


def result(outcome="pass", **fields):
    return Result(**{"outcome": outcome, "judge": "test", "judged_at": time.time()} | fields)


def ending(number, token="t", usd=0.0, result=None, error=None, service="shop"):
    return Settlement(home(number, service), token, usd, {step_id(number): result} if result else {}, error)


def entries(queue):
    """Every job, in order of arrival."""
    return [step for conversation in queue.conversations() for step in conversation.jobs(*State)]


def numbers(queue):
    return [int(step.span_id, 16) for step in entries(queue)]


def states(queue):
    """The states that hold jobs, once the kept counts are seen to match the jobs themselves."""
    listed = [entry.state for entry in entries(queue)]
    counted = {state.value: count for state, count in queue.snapshot().states.items() if count}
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
