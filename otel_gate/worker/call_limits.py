"""How much of a conversation one call can take: what suits the judge's context, and less after it refused that."""

from collections.abc import Sequence
from typing import NamedTuple

from otel_gate.conversations.threads import thread_of
from otel_gate.evidence.plan import CAP, Plan, plans
from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.store.jobs import MAX_FAILURES

TOO_LONG = "its evidence was too long for the judge"
LEAST_TOKENS = 400  # with less evidence, an answer would mean little
_WRAPPING_TOKENS = 150  # the prompt's fixed text and the chat template
_ESTIMATED_SHARE = 3 / 4  # of a real count, where there is much JSON or the tokenizer is small


class CallLimits(NamedTuple):
    tokens: int = CAP  # of evidence, as estimated
    jobs: int | None = None

    @classmethod
    def to_context(cls, context: int | None, rubric_tokens: int, jobs: int | None) -> "CallLimits":
        left = (context - _WRAPPING_TOKENS - rubric_tokens) * _ESTIMATED_SHARE if context else CAP
        return cls(max(LEAST_TOKENS, min(CAP, int(left))), jobs)

    def first_plan(self, conversation: Conversation, jobs: Sequence[StoredStep]) -> Plan:
        """On the first job's thread. Half as large for each time that the judge found it too long."""
        steps = {job.id for job in jobs}
        thread = [thread_of(conversation, jobs[0].id)]
        plan = next(plans(thread, steps, self.tokens, self.jobs))
        halvings = max((job.failures for job in jobs if job.last_error == TOO_LONG and job.id in plan.steps), default=0)
        if not halvings:
            return plan
        cap = max(LEAST_TOKENS, plan.tokens >> halvings)
        return next(plans(thread, steps, cap, self.jobs and max(1, len(plan.steps) >> halvings)))


def can_shrink(jobs: Sequence[StoredStep], plan: Plan) -> bool:
    has_tries_left = all(job.failures < MAX_FAILURES - 1 for job in jobs)
    return has_tries_left and (plan.tokens > LEAST_TOKENS or len(jobs) > 1)
