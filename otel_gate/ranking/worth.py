"""What judging a conversation is worth: the faults that it may hold, against the tokens that it takes to read."""

import math
from itertools import chain

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.plan import plans
from otel_gate.model.conversation import Conversation, State, StoredStep
from otel_gate.triage.risk.features import KIND_BY_RULE, is_estimated

CALL_TOKENS = 150  # the rubric
ALREADY_FOUND = 0.2  # what is left to find in a call whose result is BAD or an alarm
NOT_A_WRITE = 0.25  # writes go wrong often in every agent, while the risk of an answer can be ten times too high
LENGTH_POWER = 0.75  # long conversations go wrong more often than their steps show, so length counts for less


def worth_of(conversation: Conversation, by_the_call: bool = False, learned: bool = False) -> float:
    """For a judge that is paid `by_the_call`, length is free.

    Risks that were `learned` from this service are taken as they are, so the order is by risk for each token.
    """
    weights = _weights(conversation, learned)
    calls = [CALL_TOKENS + plan.tokens * (not by_the_call) for plan in plans(threads_of(conversation), weights)]
    faults = sum(weights.values()) ** (LENGTH_POWER if learned else 1)
    return float(faults / (sum(calls) or CALL_TOKENS) ** LENGTH_POWER)


def jobs_in_order(conversation: Conversation) -> list[StoredStep]:
    """The queued ones. Each thread takes a call, so the one that is worth most comes first."""
    weights, jobs = _weights(conversation), conversation.jobs(State.QUEUED)
    threads = threads_of(conversation)
    if len(threads) < 2:
        return jobs
    best = max(
        ({line.step for line in thread} for thread in threads),
        key=lambda steps: (sum(weights[step] for step in steps & weights.keys()), not steps.isdisjoint(weights)),
    )
    return sorted(jobs, key=lambda job: job.id not in best)


def calls_proven_bad(conversation: Conversation) -> set[str]:
    """The ids of the steps that asked for a call whose own step is BAD or an alarm."""
    bad = {step.id for step in conversation.steps if step.is_alarm}
    asked_by, proven = {}, set()
    for line in chain(*threads_of(conversation)) if bad else ():
        if line.role == "call":
            asked_by[line.call_id] = line.step
        elif line.role == "result" and line.step in bad and line.call_id in asked_by:
            proven.add(asked_by[line.call_id])
    return proven


def _weights(conversation: Conversation, learned: bool = False) -> dict[str, float]:
    proven = calls_proven_bad(conversation)
    return {
        job.id: (job.risk if learned else _cautious_weight(job)) * (ALREADY_FOUND if job.id in proven else 1)
        for job in conversation.jobs(State.QUEUED)
    }


def _cautious_weight(job: StoredStep) -> float:
    """Risks are overconfident on an agent that they were not fitted to, so their square roots count."""
    is_discounted = is_estimated(job) and KIND_BY_RULE[job.rule] not in ("write", "action")
    return math.sqrt(job.risk) * (NOT_A_WRITE if is_discounted else 1)
