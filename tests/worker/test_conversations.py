"""One call about many steps."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from otel_gate.store import open_queue
from tests.judge.fakes import Pick
from tests.store.contract import DAY, Clock
from tests.store.helpers import FORMAT_1, WRITTEN_AT, batch, charge, entries, job, number_in, states
from tests.worker.helpers import sound, steps
from tests.worker.test_budget_and_faults import why


def marked(request):
    return [entry["assistant"] for entry in request.body["state"]["transcript"][:-1] if "step" in entry]


def test_a_conversations_jobs_share_one_call_and_each_gets_its_own_result(api, queue, work, ledger):
    queue.put(batch(steps(4)))
    api.decide = sound(0.9, 0.1, 0.5, 0.15)
    work()
    [request], results = api.requests, [entry.result for entry in entries(queue)]
    assert marked(request) == [f"step-{number}-end" for number in range(4)]
    assert [(each.outcome, each.cost) for each in results] == [
        (o, 0.25) for o in ("pass", "fail", "needs-review", "fail")
    ]
    assert [entry.harm for entry in entries(queue)] == ["", "serious", "", "serious"]
    assert (ledger.total("gate.judge.outcomes"), queue.balance().spent) == (4, 1)


@pytest.mark.parametrize("judge", ["jev:house", "openai:house"])
def test_each_further_step_adds_a_few_tokens_and_calls_open_with_what_they_share(api, queue, work, judge):
    queue.put(batch([*steps(2, 0.9), *steps(12, 0.01, first=100)]))
    work(judge=judge, concurrency=1)
    short, long = sorted((json.dumps(each.body, separators=(",", ":")) for each in api.requests), key=len)
    own_messages = len('{"user":"Refund the order."},{"assistant":"step-100-end"},')
    assert ((len(long) - len(short)) / 10 - own_messages) / 4 < 20
    assert short.partition("Be exact.")[0] == long.partition("Be exact.")[0]


def test_only_the_doubtful_steps_are_put_to_the_stronger_judge(api, queue, work):
    queue.put(batch(steps(3)))
    api.decide = lambda request: sound(*[(0.9, 0.5, 0.1), (1, 0, 1)][len(api.requests) - 1])(request)
    work(escalate="jev:stronger")
    assert list(api.requests[1].body["questions"]) == ["2", "serious"]
    assert [(entry.outcome, entry.result.judge) for entry in entries(queue)] == [
        ("pass", "jev:house"),
        ("fail", "jev:stronger"),
        ("fail", "jev:house"),
    ]
    assert sum(entry.result.cost for entry in entries(queue)) == pytest.approx(2)


def test_the_users_own_questions_are_put_in_full_about_each_step(api, queue, work, tmp_path):
    (tmp_path / "questions.json").write_text('{"polite": {"type": "noul", "instructions": "Is it {polite}?"}}')
    queue.put(batch(steps(2)))
    api.decide = sound(0.1, 0.9)
    work(questions=tmp_path / "questions.json")
    assert api.requests[0].body["questions"]["polite.2"]["instructions"] == "About step 2: Is it {polite}?"
    assert [(entry.outcome, list(entry.result.answers)) for entry in entries(queue)] == [
        ("fail", ["polite"]),
        ("pass", ["polite"]),
    ]


def test_more_jobs_than_one_call_takes_are_all_judged(api, queue, work):
    queue.put(batch(steps(420)))
    work()
    assert ([len(each.body["questions"]) for each in api.requests], states(queue)) == ([399, 24], {"done": 420})


def test_a_worker_for_one_service_sends_and_spends_nothing_of_anothers(api, queue, work):
    queue.put(batch([job(1, service="bank"), job(2, service="bank"), job(3)], [charge(1, 4, "bank")]))
    work(services=["bank"])
    assert (len(api.requests), entries(queue)[-1].state) == (1, "queued")


def test_a_job_whose_production_cost_has_left_the_window_says_so(api, queue, work, settings, monkeypatch):
    queue.put(batch([job(1)]))
    Clock(monkeypatch).days = 2
    work()
    assert (api.requests, "has left the budget's window" in why(queue, settings)) == ([], True)
    assert "price" not in why(queue, settings)


def test_the_jobs_of_format_1_are_judged_on_their_own_evidence(api, work, settings, tmp_path, monkeypatch):
    Clock(monkeypatch).days = (WRITTEN_AT - time.time()) / DAY
    with closing(sqlite3.connect(tmp_path / "old.db")) as db:
        db.executescript((FORMAT_1 / "queue.sql").read_text())
    api.decide = lambda request: Pick()
    work(queue=tmp_path / "old.db")
    assert sorted(map(number_in, api.requests)) == [3, 5, 6]
    with open_queue(settings(queue=tmp_path / "old.db")) as queue:
        assert states(queue) == {"done": 4, "leased": 1, "set-aside": 1}
