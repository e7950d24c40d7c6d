"""One call about many steps."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from otel_gate.store import open_queue
from tests.judge.fakes import Body, Pick, Text
from tests.store.contract import DAY, Clock
from tests.store.helpers import FORMAT_1, WRITTEN_AT, batch, charge, entries, job, number_in, states
from tests.worker.test_budget_and_faults import why

BY_THE_TOKEN = {"judge_price": None, "prices": {"house": {"input": 100, "output": 0}}}


def steps(count, risk=0.5, first=0, **fields):
    return [job(first + number, risk, within=first, **fields) for number in range(count)]


def marked(request):
    return [entry["assistant"] for entry in request.body["state"]["transcript"] if "step" in entry]


def sound(*chances):
    """Jev's reply, with these chances that steps 1, 2 and so on are sound."""

    def decide(request):
        def answer(name, question):
            if question["type"] == "noul":
                return {"noul": chances[int(name.partition(".")[2]) - 1]}
            options = list(question["criteria"]) if question["type"] == "choice" else ["0", "1", "2"]
            odds = {option: float(option == options[1]) for option in options}
            pick = {"choice": options[1]} if question["type"] == "choice" else {"score": 1, "legend": {}}
            return pick | {"confidence": 1, "probabilities": odds}

        answers = {name: {"type": q["type"], **answer(name, q)} for name, q in request.body["questions"].items()}
        return Body({"model": "house", "answers": answers, "usage": {"input_tokens": 100, "output_tokens": 0}})

    return decide


def test_a_conversations_jobs_share_one_call_and_each_gets_its_own_result(api, queue, work, ledger):
    queue.put(batch(steps(4)))
    api.decide = sound(0.9, 0.1, 0.5, 0.15)
    work()
    [request], results = api.requests, [entry.result for entry in entries(queue)]
    assert marked(request) == [f"step-{number}-end" for number in range(4)]
    assert [(each.outcome, each.cost) for each in results] == [
        (o, 0.25) for o in ("pass", "fail", "needs-review", "fail")
    ]
    assert ["severity" in each.answers for each in results] == [False, True, False, False]
    assert (ledger.total("gate.judge.outcomes"), queue.balance().spent) == (4, 1)


@pytest.mark.parametrize("judge", ["jev:house", "openai:house"])
def test_each_further_step_adds_a_few_dozen_tokens_and_calls_open_with_what_they_share(api, queue, work, judge):
    queue.put(batch([*steps(2, 0.9), *steps(12, 0.01, first=100)]))
    work(judge=judge, concurrency=1)
    short, long = sorted((json.dumps(each.body, separators=(",", ":")) for each in api.requests), key=len)
    own_messages = len('{"user":"Refund the order."},{"assistant":"step-100-end"},')
    assert ((len(long) - len(short)) / 10 - own_messages) / 4 < 64
    assert short.partition("Be exact.")[0] == long.partition("Be exact.")[0]


def test_only_the_doubtful_steps_are_put_to_the_stronger_judge(api, queue, work):
    queue.put(batch(steps(3)))
    api.decide = lambda request: sound(*[(0.9, 0.5, 0.1), (1, 0, 1)][len(api.requests) - 1])(request)
    work(escalate="jev:stronger")
    assert list(api.requests[1].body["questions"]) == ["sound.2", "fault.2", "severity"]
    assert [(entry.outcome, entry.result.judge) for entry in entries(queue)] == [
        ("pass", "jev:house"),
        ("fail", "jev:stronger"),
        ("fail", "jev:house"),
    ]
    assert sum(entry.result.cost for entry in entries(queue)) == pytest.approx(2)


def test_each_flagged_step_gets_its_own_part_of_the_explanation(api, queue, work):
    queue.put(batch(steps(3)))
    written = Text("Step 1: It invented a date.\nStep 3: It ignored the error.")
    api.decide = lambda request: sound(0.1, 0.9, 0.1)(request) if "systemone" in request.path else written
    work(explain="openai:house")
    assert [entry.result.explanation for entry in entries(queue)] == [
        "It invented a date.",
        None,
        "It ignored the error.",
    ]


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
    queue.put(batch(steps(90)))
    work()
    assert ([len(marked(request)) for request in api.requests], states(queue)) == ([40, 40, 10], {"done": 90})


def test_a_conversation_too_dear_for_the_budget_is_judged_as_far_as_the_money_goes(api, queue, work):
    queue.put(batch([job(number, within=0, text=f"{number} " + "x" * 8000) for number in range(8)]))
    work(budget=0.003, **BY_THE_TOKEN)
    assert 0 < states(queue)["done"] < 8
    assert entries(queue)[0].state == "done"


def test_when_money_is_short_only_the_least_sound_step_is_given_a_kind_of_fault(api, queue, work):
    queue.put(batch([each for first in range(0, 3000, 100) for each in steps(3, first=first)]))
    api.decide = sound(0.15, 0.1, 0.9)
    work(budget=0.0006, concurrency=1, **BY_THE_TOKEN)
    assert list(api.requests[0].body["questions"]) == ["sound.1", "sound.2", "sound.3", "fault", "severity"]
    first = min(
        queue.conversations(), key=lambda each: each.steps[0].result.judged_at if each.steps[0].result else 1e12
    )
    assert [list(step.result.answers) for step in first.steps] == [["sound"], ["sound", "fault", "severity"], ["sound"]]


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
