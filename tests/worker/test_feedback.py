"""Negative feedback, from the queue to the judge."""

from otel_gate.model.batch import Batch
from tests.store.helpers import batch, entries, job, step_id
from tests.store.logged import dislike


def test_a_small_budget_reaches_a_disliked_conversation_before_riskier_ones(queue, work):
    queue.put(batch([job(number, risk=0.7 if number else 0.01) for number in range(12)]))
    queue.put(Batch(feedback=[dislike(0)]))
    work(budget=0.003)
    judged = [each.id for each in entries(queue) if each.result]
    assert step_id(0) in judged
    assert len(judged) == queue.balance().spent == 3
