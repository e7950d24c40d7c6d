"""What judging a conversation is worth: expected faults for each token of the call.

A call reads the transcript up to its last marked step, so going further costs more and finds more. The jobs are
split into segments of falling worth, and a call takes the segments that are worth more than the budget's margin.
"""

import heapq
import math
from collections.abc import Mapping
from itertools import accumulate, chain
from typing import NamedTuple

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.plan import CAP, tokens_up_to
from otel_gate.model.conversation import Conversation, Segment, State, StoredStep

# The default rubric, in tokens, as it is asked when money is short, which is when the order matters.
CALL_TOKENS = 150
STEP_TOKENS = 17

ALREADY_FOUND = 0.2  # what is left to find in a call whose result is BAD or an alarm


class ChosenJobs(NamedTuple):
    jobs: list[StoredStep]
    worth: float


def segments_of(conversation: Conversation, by_the_call: bool = False) -> list[Segment]:
    """For a judge that is paid `by_the_call`, going further is free."""
    reach = _reach(conversation)
    jobs, faults = _queued(conversation, reach), _new_faults(conversation)
    if by_the_call:
        return [Segment(len(jobs), sum(faults[job.id] for job in jobs), CALL_TOKENS)] if jobs else []
    segments: list[Segment] = []
    before = -CALL_TOKENS
    for job in jobs:
        segment = Segment(1, faults[job.id], reach[job.id] - before + STEP_TOKENS)
        while segments and segment.worth >= segments[-1].worth:
            last = segments.pop()
            segment = Segment(last.jobs + segment.jobs, last.faults + segment.faults, last.tokens + segment.tokens)
        segments.append(segment)
        before = reach[job.id]
    return segments


def margin_of(tokens_by_worth: Mapping[float, float], affordable_tokens: float) -> float:
    """The worth at which the money runs out, when it is spent on the best first; 0 if it covers everything."""
    for worth in sorted(tokens_by_worth, reverse=True):
        if (affordable_tokens := affordable_tokens - tokens_by_worth[worth]) < 0:
            return worth
    return 0.0


def chosen_jobs(
    conversation: Conversation, margin: float, most_steps: int, most_tokens: float = math.inf
) -> ChosenJobs:
    """The jobs to ask about now, in order: the best segment, and those after it that are worth the margin.

    If that would take more than `most_tokens`, the call stops where it is worth most.
    """
    best, *others = conversation.segments
    count = best.jobs + sum(segment.jobs for segment in others if segment.worth >= margin)
    reach, faults = _reach(conversation), _new_faults(conversation)
    jobs = _queued(conversation, reach)[:count]
    jobs = [job for job in jobs if faults[job.id] >= margin * STEP_TOKENS] or jobs
    if margin and len(jobs) > most_steps:  # a second call would pay for the transcript again
        riskiest = {job.id for job in heapq.nlargest(most_steps, jobs, key=lambda job: faults[job.id])}
        jobs = [job for job in jobs if job.id in riskiest]
    found = accumulate(faults[job.id] for job in jobs)
    calls = [
        Segment(number, so_far, CALL_TOKENS + min(reach[job.id], CAP) + number * STEP_TOKENS)
        for number, (job, so_far) in enumerate(zip(jobs, found, strict=True), 1)
    ]
    if not calls or calls[-1].tokens <= most_tokens:
        return ChosenJobs(jobs, calls[-1].worth if calls else 0.0)
    fitting = max((call for call in calls if call.tokens <= most_tokens), key=lambda call: call.worth, default=None)
    return ChosenJobs(jobs[: fitting.jobs], fitting.worth) if fitting else ChosenJobs(jobs[:1], 0.0)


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


def _new_faults(conversation: Conversation) -> dict[str, float]:
    proven = calls_proven_bad(conversation)
    return {step.id: step.risk * (ALREADY_FOUND if step.id in proven else 1) for step in conversation.steps}


def _reach(conversation: Conversation) -> dict[str, int]:
    """The tokens that it takes to get to each job. Each thread takes a call, so the one worth most is read first."""
    risks = {job.id: job.risk for job in conversation.jobs(State.QUEUED)}
    threads = [tokens_up_to(thread, risks) for thread in threads_of(conversation)]
    threads = [own for each in threads if (own := {step: each[step] for step in each.keys() & risks.keys()})]
    threads.sort(key=lambda own: -sum(map(risks.__getitem__, own)) / (CALL_TOKENS + max(own.values())))
    reach, before = dict[str, int](), 0
    for own in threads:
        if new := {step: before + tokens for step, tokens in own.items() if step not in reach}:
            reach |= new
            before = max(new.values()) + CALL_TOKENS
    return reach


def _queued(conversation: Conversation, reach: Mapping[str, int]) -> list[StoredStep]:
    return sorted(conversation.jobs(State.QUEUED), key=lambda job: reach[job.id])
