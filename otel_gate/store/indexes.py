"""The index entries and counters that follow from a conversation. The shelf keeps them in step with every change."""

import math
from collections import Counter

from otel_gate.model.conversation import SAMPLE_SHARE, Conversation, State, StoredStep

SERVICES = "services"  # every service, scored by its retention in seconds
LEASES = "leases"  # by deadline

# Each service has its own of these, named "INDEX/SERVICE".
ARRIVALS = "arrivals"
UNRANKED = "unranked"  # by when it went quiet
LINE = "line"  # by worth, best first
OVER_BUDGET = "dear"  # over the budget, by price
WAITING = "waiting"  # by the arrival of its oldest waiting job
EXPIRY = "expiry"  # by the time from which its next step to expire is counted
SPARE = "spare"  # it has unjudged jobs to lose: lowest risk first, and then newest
SAMPLE = "sample"  # the same, but it is or may yet be drawn at random: highest sample hash first
SETTLED = "settled"  # it has results, or only BAD steps: oldest first

LONGEST_WAIT_SECONDS = 780  # a conversation that never pauses counts as quiet after this
_FRONT = -1000  # of the line, past any worth
WAITING_STATES = (State.QUEUED, State.OVER_BUDGET)
UNJUDGED_STATES = (*WAITING_STATES, State.SET_ASIDE)


def entries_of(conversation: Conversation) -> dict[str, float]:
    """Its score in each index that it belongs in."""
    own = {ARRIVALS: conversation.created}
    shared = {users_of(conversation.service, digest): conversation.created for digest in instructions_of(conversation)}
    if waiting := conversation.jobs(*WAITING_STATES):
        own[WAITING] = min(job.created for job in waiting)
    if conversation.lease:
        shared[LEASES] = conversation.lease.deadline
    else:
        if conversation.segments:
            own[LINE] = conversation.sample_hash + _FRONT if conversation.drawn else -conversation.segments[0].worth
        elif conversation.jobs(State.QUEUED):
            own[UNRANKED] = min(conversation.updated, conversation.unranked_since + LONGEST_WAIT_SECONDS)
        if conversation.jobs(State.OVER_BUDGET):
            own[OVER_BUDGET] = conversation.price
        if expiring := [kept_since(step) for step in conversation.steps if not step.label]:
            own[EXPIRY] = min(expiring)
        kind, unjudged = _kind_of(conversation), conversation.jobs(*UNJUDGED_STATES)
        if kind == SPARE or (kind == SETTLED and unjudged and not conversation.drawn):
            own[SPARE] = round(max(job.risk for job in unjudged), 3) * 1e13 - conversation.created
        if kind == SAMPLE:
            own[SAMPLE] = -conversation.sample_hash
        elif kind == SETTLED:
            own[SETTLED] = max(map(kept_since, conversation.steps))
    return {f"{index}/{conversation.service}": score for index, score in own.items()} | shared


def counts_of(conversation: Conversation, size: int) -> Counter[str]:
    """What it adds to its service's counters while it is stored."""
    counts = Counter(f"state/{step.state}" for step in conversation.steps if step.state)
    counts["conversations"], kind = 1, _kind_of(conversation)
    if not conversation.migrated:  # format 1 had no limit in bytes, and what it stored must not be shed for one
        counts[f"bytes/{kind}"] = size
    for segment in conversation.segments if not conversation.lease else ():
        counts[f"worth/{math.inf if conversation.drawn else _rounded_down(segment.worth)}"] += segment.tokens
    if is_unranked(conversation):
        counts["unranked/calls"], counts["unranked/tokens"] = 1, tokens_of(conversation)
    if kind == SAMPLE:
        counts["sample_jobs"] = len(conversation.jobs(*UNJUDGED_STATES))
    return counts


def is_unranked(conversation: Conversation) -> bool:
    return not conversation.segments and bool(conversation.jobs(State.QUEUED))


def tokens_of(conversation: Conversation) -> int:
    return sum([line.tokens for line in conversation.lines])


def kept_since(step: StoredStep) -> float:
    return max(step.created, step.renewed, step.result.judged_at if step.result else 0.0)


def instructions_of(conversation: Conversation) -> set[str]:
    return {line.digest for line in conversation.lines if line.role == "instructions"}


def users_of(service: str, digest: str) -> str:
    """The index of the conversations that share these instructions."""
    return f"users/{digest}/{service}"


def _kind_of(conversation: Conversation) -> str:
    if any(step.label for step in conversation.steps):
        return "labelled"
    if conversation.jobs(State.DONE) or not conversation.jobs(*UNJUDGED_STATES):
        return SETTLED
    return (
        SAMPLE if conversation.drawn or (not conversation.chance and conversation.sample_hash < SAMPLE_SHARE) else SPARE
    )


def _rounded_down(worth: float) -> float:
    """To a quarter of a doubling, so that a service has a few dozen such counters."""
    return float(2 ** (math.floor(4 * math.log2(worth)) / 4)) if worth > 0 else 0.0
