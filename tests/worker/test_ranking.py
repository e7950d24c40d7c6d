"""What a small budget finds, from spans to judged jobs. These fail when the ranking gets worse."""

import json
import logging

import pytest
from msgspec.structs import replace

from otel_gate.evidence.plan import whole_tokens
from otel_gate.pricing.tokens import count_tokens
from otel_gate.ranking.worth import CALL_TOKENS, worth_of
from otel_gate.store import models
from otel_gate.triage.risk.features import KINDS
from otel_gate.triage.risk.model import load_model
from otel_gate.worker import learner
from tests.judge.fakes import Body, Pick, _system_one
from tests.ranking.agents import clerk, dispatcher, label_all, librarian, runs_of, store, support
from tests.store.helpers import entries, wait_for

PRICE = {"judge_price": None, "prices": {"house": {"input": 1_000_000, "output": 0}}}  # a dollar a token


@pytest.fixture
def caught(api, queue, settings, work):
    """The share of faults that are judged for a quarter of what judging every run whole would cost."""

    def billed_by_length(request):
        usage = {"input_tokens": count_tokens(json.dumps(request.body, separators=(",", ":"))), "output_tokens": 0}
        return Body(_system_one(request.body, Pick(yes=0.5)) | {"usage": usage})

    def caught(agent, **options):
        api.decide = billed_by_length
        runs, faults = runs_of(agent, 120)
        store(runs, settings())
        tokens = sum(whole_tokens(each.lines) + CALL_TOKENS for each in queue.conversations())
        work(budget=tokens / 4 / queue.balance().production, **PRICE, **options)
        assert 0.8 * tokens / 4 < queue.balance().spent <= tokens / 4
        return len(faults & {job.span_id for job in entries(queue) if job.result}) / len(faults)

    return caught


@pytest.mark.parametrize(("agent", "least"), [(librarian, 0.65), (clerk, 0.65), (support, 0.5)])
def test_a_quarter_of_the_money_finds_most_faults(caught, agent, least):
    assert caught(agent) >= least


@pytest.mark.parametrize(("agent", "most"), [(librarian, 0.35), (clerk, 0.55)])  # the clerk's writes still come first
def test_weights_that_say_nothing_do_much_worse(caught, agent, most, tmp_path):
    (tmp_path / "flat.json").write_bytes(replace(load_model(None), weights=dict.fromkeys(KINDS, -2.0)).as_json())
    assert caught(agent, risk_model=tmp_path / "flat.json") < most


@pytest.fixture
def taught(queue, settings):
    runs, faults = runs_of(dispatcher, 300)
    store(runs, settings())
    label_all(queue, lambda step: step.span_id in faults)


def test_a_worker_learns_by_itself_once_and_the_next_ranks_with_that(taught, queue, settings, work, caplog):
    store(runs_of(dispatcher, 40, seed=2)[0], settings())
    with caplog.at_level(logging.INFO, "otel_gate"):
        work(budget=0)
        work(budget=0)
    assert caplog.text.count("shop: adopted a model") == 1
    waiting = sorted((job for job in entries(queue) if not job.label), key=lambda job: -job.risk)
    assert {job.tool for job in waiting[:5]} == {"create_barge"}
    assert waiting[0].reason.endswith("steps like it have failed in this service")


def test_learned_risks_set_the_order_as_they_are(taught, queue, settings, work):
    store(runs_of(dispatcher, 40, seed=2)[0], settings())
    work(budget=0, **PRICE)
    work(budget=0, **PRICE)
    ranked = [each for each in queue.conversations() if each.worth]
    assert ranked and all(each.worth == pytest.approx(worth_of(each, learned=True)) for each in ranked)


def test_learning_goes_on_beside_the_loop_and_a_stop_hands_it_back(taught, queue, settings, monkeypatch):
    monkeypatch.setattr(learner, "CHECK_SECONDS", 0)
    first, second = learner.Learner(settings()), learner.Learner(settings())
    first.keep_up(queue)
    assert models.claim_due(queue) is None
    first.stop(queue)
    assert models.editions(queue, ["shop"]) == {"shop": 0}
    wait_for(lambda: second.keep_up(queue) or models.editions(queue, ["shop"]) == {"shop": 1})
    second.stop(queue)


def test_a_worker_without_the_extra_says_so_and_leaves_learning_to_others(taught, queue, work, monkeypatch, caplog):
    monkeypatch.setattr(learner, "find_spec", lambda name: None)
    with caplog.at_level(logging.INFO, "otel_gate"):
        work()
    assert caplog.text.count("pip install 'otel-gate[learn]'") == 1
    assert models.claim_due(queue) == "shop"
