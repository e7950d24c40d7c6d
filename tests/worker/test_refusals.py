"""A judge that refuses every conversation, one that refuses some, and one whose context is too small."""

import re

import pytest

from otel_gate.model.errors import GateError
from tests.judge.fakes import Failure, Pick, Refusal, prompt_of
from tests.store.helpers import batch, entries, job, states

REJECTED = Failure(400, {"error": {"message": "no, for a reason that nobody has listed"}})
TOO_LONG = Failure(400, {"error": {"message": "too long", "code": "context_length_exceeded"}})


def outcomes(queue):
    return [entry.result.outcome for entry in entries(queue)]


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("reply", [REJECTED, Failure(422), Refusal()], ids=["400", "422", "no"])
def test_the_same_refusal_of_several_conversations_is_an_outage_that_loses_no_job(
    api, queue, work, caplog, reply, concurrency
):
    queue.put(batch([job(number) for number in range(40)]))
    api.decide = lambda request: reply
    with pytest.raises(GateError, match=r"jobs stay queued.*whatever it is asked"):
        work(judge="nvidia:house", concurrency=concurrency)
    assert states(queue) == {"queued": 40}
    assert len(api.requests) < 40 and "several conversations in a row" in caplog.text
    assert queue.balance().spent == (0 if isinstance(reply, Failure) else len(api.requests))
    api.decide = lambda request: Pick()
    work(judge="nvidia:house")
    assert outcomes(queue) == ["pass"] * 40


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("refused", [1, 2, 25])
def test_conversations_that_are_refused_for_what_they_hold_block_no_others(api, queue, work, refused, concurrency):
    queue.put(batch([job(n, 0.9, text=f"forbidden {n}") for n in range(refused)] + [job(98, 0.1), job(99, 0.1)]))
    api.decide = lambda request: REJECTED if "forbidden" in request.text else Pick()
    work(concurrency=concurrency)
    assert outcomes(queue) == ["needs-review"] * refused + ["pass"] * 2


def long_conversation(queue):
    queue.put(batch([job(n, within=0, text=f"Answer {n}: " + "and so on, " * 100) for n in range(30)]))


def test_evidence_is_fitted_to_the_context_that_the_server_states(api, queue, work):
    api.models = [{"id": "small", "max_model_len": 4096}]
    long_conversation(queue)
    work(judge="vllm:small", judge_url=api.url)
    assert outcomes(queue) == ["pass"] * 30
    assert 4096 / 2 < max(len(prompt_of(request.body)) / 4 for request in api.requests) < 4096 * 0.8


def test_evidence_that_the_judge_finds_too_long_is_sent_again_shorter(api, queue, work):
    api.decide = lambda request: TOO_LONG if len(request.text) > 12_000 else Pick()
    long_conversation(queue)
    work(judge="nvidia:house")
    assert outcomes(queue) == ["pass"] * 30
    read = " ".join(request.text for request in api.requests if len(request.text) <= 12_000)
    assert {int(number) for number in re.findall(r"Answer (\d+):", read)} == set(range(30))


def test_evidence_that_cannot_be_made_short_enough_needs_review(api, queue, work):
    api.decide = lambda request: TOO_LONG
    queue.put(batch([job(1, text="and so on, " * 5000)]))
    work()
    assert [entry.result.error_type for entry in entries(queue)] == ["max_tokens_exceeded"]


def test_an_idle_worker_leaves_its_judge_alone_and_a_busy_one_says_that_it_is_down(queue, work):
    down = {"judge": "ollama:small", "judge_url": "http://127.0.0.1:1"}
    work(**down)
    queue.put(batch([job(1)]))
    with pytest.raises(GateError, match="cannot connect"):
        work(**down)
    assert states(queue) == {"queued": 1}


def test_a_proxy_that_states_no_price_is_not_called(api, queue, work):
    queue.put(batch([job(1)]))
    with pytest.raises(GateError, match="litellm:house has no known price"):
        work(judge="litellm:house", judge_price=None)
    assert not api.requests


def test_only_the_first_call_is_rejected_over_its_parameters(api, queue, work):
    queue.put(batch([job(number) for number in range(20)]))
    work(judge="openai:gpt-6.3-astra")
    assert (len(api.rejected), len(api.requests), states(queue)) == (1, 20, {"done": 20})
