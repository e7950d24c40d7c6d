"""Real worker processes, on both stores, against a judge on loopback whose every request costs $1."""

import os
import subprocess
import time
from collections import Counter

import pytest

from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.jobs import MAX_FAILURES
from tests.judge.fakes import FakeApi, Hang, Pick, Text
from tests.store.helpers import (
    COMMAND,
    batch,
    charge,
    entries,
    job,
    key,
    number_in,
    run,
    states,
    wait_for,
)


@pytest.fixture
def queue(location):
    with open_queue(Settings(queue=location)) as queue:
        yield queue


@pytest.fixture
def api():
    with FakeApi(after(0.02)) as api:
        yield api


@pytest.fixture
def start(api, location):
    workers = []

    def start(*options, lease_seconds=120, **popen):
        command = [*COMMAND, "work", "--queue", location, "--judge", "jev:house", "--judge-price", "1", *options]
        environment = os.environ | api.environment() | {"OTEL_GATE_LEASE_SECONDS": str(lease_seconds)}
        workers.append(subprocess.Popen(command, env=environment, **popen))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def after(seconds, reply=lambda request: Pick()):
    return lambda request: time.sleep(seconds) or reply(request)


def count(queue, state):
    return queue.snapshot().states[state]


def finish(workers):
    assert [worker.wait(90) for worker in workers] == [0] * len(workers)


def test_four_workers_and_a_restart_stay_under_a_tight_budget_and_judge_the_riskiest(api, queue, start):
    queue.put(batch([job(number, number * 37 % 300 / 300) for number in range(300)], [charge(0, 200)]))
    cap, over_the_cap = 50, []

    def reply(request):
        balance = queue.balance(3600)
        if max(len(api.requests), balance.spent + balance.reserved) > cap:
            over_the_cap.append(balance)
        return Text("") if number_in(request) % 10 == 0 else Pick()  # a malformed reply is asked for again

    api.decide = after(0.1, reply)
    first = [start("--concurrency", "2") for _ in range(4)]
    wait_for(lambda: queue.balance(3600).spent >= 48)
    for worker in first:
        worker.terminate()
    for worker in first:
        worker.wait(60)

    cap = 150
    queue.put(batch([], [charge(0, 200), charge(1, 400)]))
    finish([start("--concurrency", "2", "--once") for _ in range(4)])

    assert not over_the_cap
    assert len(api.requests) == queue.balance(3600).spent == 150
    in_line = sorted(queue.conversations(), key=lambda each: (not each.drawn, -each.steps[0].risk))
    # With the last of the money, a malformed reply goes back in line while another worker takes the next.
    unfinished = [each for each in in_line if each.steps[0].failures and each.steps[0].state == "queued"]
    by_risk = [each.steps[0].state for each in in_line if each not in unfinished]
    judged = count(queue, "done")
    assert len({number_in(request) for request in api.requests}) == judged + len(unfinished)
    assert by_risk == ["done"] * judged + ["queued"] * (300 - judged - len(unfinished))


def test_four_workers_judge_identical_evidence_once(api, queue, start):
    api.decide = after(0.5)
    workers = [start("--concurrency", "2") for _ in range(4)]
    wait_for(lambda: queue.snapshot().worker)
    queue.put(batch([job(number, text=f"step-{number // 20}-end") for number in range(200)], [charge(0, 1000)]))
    wait_for(lambda: count(queue, "done") == 200)
    assert sorted(number_in(request) for request in api.requests) == list(range(10))
    assert [worker.poll() for worker in workers] == [None] * 4


def test_workers_killed_mid_call_leave_one_result_a_job_and_their_reservations_spent(api, queue, start):
    queue.put(batch([job(number) for number in range(60)], [charge(0, 1000)]))
    abandoned = 0
    for _ in range(3):
        api.script += [Pick()] * 5 + [Hang()] * 4
        worker = start("--concurrency", "4", lease_seconds=1)
        wait_for(lambda: not api.script)
        worker.kill()
        worker.wait()
        abandoned += 4
    start(lease_seconds=5)
    wait_for(lambda: count(queue, "done") == 60)

    assert (states(queue), queue.snapshot().events["outcome"]) == ({"done": 60}, {"pass": 60})
    lapsed = sum(entry.failures for entry in entries(queue))
    assert lapsed >= abandoned
    assert 60 + abandoned <= len(api.requests) <= queue.balance(3600).spent == 60 + 3 * lapsed <= 250


def test_killing_workers_cannot_buy_calls_past_the_cap(api, queue, start):
    queue.put(batch([job(number) for number in range(10)], [charge(0, 24)]))
    api.decide = lambda request: Hang()
    worker = start(lease_seconds=1)
    wait_for(lambda: len(api.requests) == 2)
    worker.kill()
    start()
    wait_for(lambda: count(queue, "leased") == 0)
    assert (len(api.requests), queue.balance(3600).spent, states(queue)) == (2, 6, {"queued": 10})


def test_a_job_whose_workers_keep_dying_is_set_aside_and_queue_retry_brings_it_back(api, queue, start, location):
    queue.put(batch([job(1)], [charge(0, 1000)]))
    for _ in range(MAX_FAILURES):
        api.script.append(Hang())
        worker = start(lease_seconds=0.3)
        wait_for(lambda: not api.script)
        worker.kill()
    start()
    wait_for(lambda: count(queue, "set-aside") == 1)
    assert "its worker stopped answering" in run("queue", "show", key(1), "--queue", location).stdout
    assert run("queue", "retry", "--queue", location).stdout == "Jobs queued again: 1\n"
    wait_for(lambda: count(queue, "done") == 1)


on_postgres = pytest.mark.parametrize("location", ["postgres"], indirect=True)


@on_postgres
def test_a_worker_rides_out_a_restart_of_the_server_and_judges_no_job_twice(api, queue, start, postgres, tmp_path):
    queue.put(batch([job(number) for number in range(200)], [charge(0, 2000)]))
    log = tmp_path / "worker.log"
    with log.open("w") as stderr:
        start("--concurrency", "2", lease_seconds=15, stderr=stderr)
    wait_for(lambda: len(api.requests) > 20)
    postgres.kill()
    wait_for(lambda: "unreachable" in log.read_text())
    time.sleep(1)
    postgres.start()
    wait_for(lambda: count(queue, "done") == 200)
    assert Counter(map(number_in, api.requests)) == Counter(range(200))
    assert queue.snapshot().events["outcome"] == {"pass": 200}
    assert log.read_text().count("unreachable") == 1
    assert "hunter2" not in log.read_text()


@on_postgres
def test_four_workers_stay_under_the_cap_while_they_and_the_server_are_killed(api, queue, start, postgres):
    api.decide = after(0.2)

    def started():
        """A worker that finds no queue at its start exits."""
        worker = start("--concurrency", "2", lease_seconds=3, stderr=subprocess.PIPE)
        assert b"judging" in worker.stderr.readline()
        return worker

    workers = [started() for _ in range(4)]
    queue.put(batch([job(number) for number in range(300)], [charge(0, 200)]))
    for round in (1, 2, 3):
        calls = len(api.requests)
        queue.put(batch([], [charge(round, 200)]))
        wait_for(lambda calls=calls: len(api.requests) >= calls + 5)
        postgres.kill()
        workers.pop(0).kill()
        postgres.start()
        workers.append(started())
    wait_for(lambda: queue.balance(3600).spent > 197 and count(queue, "leased") == 0)  # a call reserves $3
    assert len(api.requests) <= queue.balance(3600).spent <= 200

    queue.put(batch([], [charge(4, 4000)]))
    wait_for(lambda: count(queue, "done") == 300)
    assert (states(queue), queue.snapshot().events["outcome"]) == ({"done": 300}, {"pass": 300})
    assert len(api.requests) <= queue.balance(3600).spent
    assert [worker.poll() for worker in workers] == [None] * 4
