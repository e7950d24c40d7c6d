"""Seeded simulations of an agent whose true failure rate is known."""

import random
from collections import defaultdict

import pytest
from msgspec.structs import replace

from otel_gate.model.batch import Batch, StepCount
from otel_gate.model.conversation import Conversation, Label, State, StoredStep
from otel_gate.ranking import sample
from otel_gate.ranking.failure_rate import HistoryRow, change_between, failure_rate, read_history
from otel_gate.settings import Settings
from otel_gate.store import open_queue, totals
from otel_gate.store.labels import set_labels
from tests.judge.fakes import Pick
from tests.store.contract import Clock
from tests.store.helpers import batch, charge, ending, home, job, lease_requests, number_in, result, step_id
from tests.worker.conftest import api, ledger, queue, settings, work  # noqa: F401

RESULTS = {False: result("pass"), True: result("fail")}


def simulated(seed, conversations, coverage, *, troubled=0.15, clump=0.5, ok_fails=0.0, audit_rate=0.0):
    """Returns the estimate and the truth. Risk is informative, and the budget, which varies, goes to the riskiest."""
    chance, sums, faults = random.Random(seed), defaultdict(float), 0
    for number in range(conversations):
        is_troubled, budget = chance.random() < troubled, coverage * (0.5 if number % 2 else 1.5)
        conversation = Conversation(f"{chance.getrandbits(64):016x}", "shop", "")
        sample.draw(conversation, sample.chance_of(budget, 1))
        is_judged = conversation.drawn or chance.random() < budget * (2.5 if is_troubled else 0.6)
        for verdict in ["UNCERTAIN"] * chance.randint(1, 7) + ["OK"] * 5:
            fails = chance.random() < (ok_fails if verdict == "OK" else clump if is_troubled else 0.01)
            faults, sums[verdict] = faults + fails, sums[verdict] + 1
            if verdict == "UNCERTAIN" or chance.random() < audit_rate:
                answer = RESULTS[fails] if is_judged else None
                conversation.steps.append(
                    StoredStep("", "", "", verdict, "", "", day=0, state=State.QUEUED, result=answer)
                )
        for (_, _, verdict), amounts in totals.sums_of(conversation).items():
            for name, amount in amounts.items():
                sums[f"{verdict}.{name}"] += amount
    return failure_rate([HistoryRow("shop", 0, "", sums)]), faults / (sums["OK"] + sums["UNCERTAIN"])


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"conversations": 800, "coverage": 0.25}, id="a small sample"),
        pytest.param({"conversations": 800, "coverage": 0.6, "troubled": 0.03, "clump": 0.9}, id="rare clumps"),
        pytest.param({"conversations": 800, "coverage": 0.6, "ok_fails": 0.05, "audit_rate": 0.2}, id="audits"),
    ],
)
def test_the_interval_covers_the_truth(options):
    runs = [simulated(seed, **options) for seed in range(100)]
    assert sum(rate.low <= truth <= rate.high for rate, truth in runs) >= 93
    assert sum(rate.estimate for rate, _ in runs) == pytest.approx(sum(truth for _, truth in runs), rel=0.2)


def test_the_interval_narrows_with_traffic_and_the_caught_share_is_near_the_truth():
    rate, truth = simulated(1, 30_000, 0.25)
    assert rate.low < truth < rate.high < rate.low + 0.6 * truth
    assert rate.caught_share == pytest.approx(rate.found / (truth * rate.steps), rel=0.2)


def test_while_jobs_are_unjudged_it_never_says_that_every_fault_was_caught():
    caught = [simulated(seed, 300, 0.9)[0].caught_share for seed in range(20)]
    assert None in caught and 0 < max(filter(None, caught)) < 1


def test_versions_that_are_alike_seldom_differ_and_a_worse_one_does():
    rates = [simulated(seed, 200, 4)[0] for seed in range(100)]
    assert sum(change_between(*rates[n : n + 2]).is_more_than_noise for n in range(0, 100, 2)) <= 5
    assert change_between(rates[0], simulated(0, 200, 4, troubled=0.5)[0]).low > 0


def with_counts(jobs, ok=0):
    counts = [StepCount(each.step.id, "shop", verdict=each.step.verdict) for each in jobs]
    return replace(batch(jobs), counts=counts + [StepCount(f"ok{n}", "shop", verdict="OK") for n in range(ok)])


def test_it_is_exact_once_all_is_judged_follows_labels_and_outlives_the_conversations(tmp_path, monkeypatch):
    clock, queue = Clock(monkeypatch), open_queue(Settings(queue=str(tmp_path / "own.db")))  # noqa: F811
    queue.put(with_counts([job(1), job(2), job(3, verdict="BAD", state=None)], ok=7))
    rate = failure_rate(read_history(queue))
    assert (rate.estimate, rate.low, rate.high) == (None, 0.1, pytest.approx(0.3))
    queue.lease("t", lease_requests([1, 2]))
    queue.settle([ending(1, result=result("fail")), ending(2, result=result())])
    assert failure_rate(read_history(queue)).estimate == 0.2
    set_labels(queue, {home(3): {step_id(3): Label("pass", 1.0)}})
    clock.run_to(30, queue)
    rate = failure_rate(read_history(queue))
    assert (rate.estimate, rate.low, rate.high, rate.caught_share, queue.waiting()[0]) == (0.1, 0.1, 0.1, 1, 0)
    clock.run_to(100, queue)
    assert read_history(queue) == []


def test_a_real_worker_spends_a_tenth_at_random_and_shedding_does_not_bias_it(api, queue, work):  # noqa: F811
    """Only the jobs of low risk fail, and the queue sheds every one of those that it may."""
    jobs = [job(number, 0.1 if number % 2 else 0.7) for number in range(1200)]
    with open_queue(Settings(queue=queue.name, queue_limit=500)) as small:
        for start in range(0, 1200, 200):
            small.put(with_counts(jobs[start : start + 200]))
    queue.put(Batch(counts=[charge(1, 200)]))
    api.decide = lambda request: Pick(0.1 if number_in(request) % 2 else 0.9)
    work()
    rate = failure_rate(read_history(queue))
    assert (len(api.requests), 20 <= rate.sampled <= 40) == (300, True)
    assert 0.2 < rate.low < 0.5 < rate.high < 0.8


def test_audits_are_judged_although_riskier_jobs_could_use_the_whole_budget(api, queue, work):  # noqa: F811
    queue.put(with_counts([job(n, 0.0, verdict="OK") if n % 2 else job(n) for n in range(400)]))
    work(budget=0.15)
    assert 0 < failure_rate(read_history(queue)).audited < 20
