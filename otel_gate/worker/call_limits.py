"""How much of a conversation one call can take: what suits the judge's context, and less after it refused that."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from otel_gate.conversations.threads import thread_of
from otel_gate.evidence.plan import CAP, Plan, plans
from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.pricing.tokens import count_tokens
from otel_gate.store.jobs import MAX_FAILURES
from otel_gate.worker.rubric import Rubric

TOO_LONG = "its evidence was too long for the judge"
LEAST_TOKENS = 400  # with less evidence, an answer would mean little
_WRAPPING_TOKENS = 150  # the prompt's fixed text and the chat template
_ESTIMATED_SHARE = 3 / 4  # of a real count, where there is much JSON or the tokenizer is small


class CallLimits(NamedTuple):
    tokens: int  # of evidence, as estimated
    steps: int

    @classmethod
    def to_context(cls, context: int | None, rubric: Rubric) -> "CallLimits":
        if context is None:
            return cls(CAP, rubric.most_steps)
        # As JSON, a step's questions take about what they and their answers take in a prompt.
        one, two = (count_tokens(msgspec.json.encode(rubric.questions_on(range(n))).decode()) for n in (1, 2))
        steps = max(1, min(rubric.most_steps, context // 3 // (two - one)))
        left = context - _WRAPPING_TOKENS - count_tokens(rubric.preface) - one - (steps - 1) * (two - one)
        return cls(max(LEAST_TOKENS, min(CAP, int(left * _ESTIMATED_SHARE))), steps)

    def first_plan(self, conversation: Conversation, jobs: Sequence[StoredStep]) -> Plan:
        """Half as large for each time that the judge found it too long."""
        steps = {job.id for job in jobs}
        thread = [thread_of(conversation, jobs[0].id)]
        plan = next(plans(thread, steps, self.tokens, self.steps))
        halvings = max((job.failures for job in jobs if job.last_error == TOO_LONG and job.id in plan.steps), default=0)
        if not halvings:
            return plan
        cap = max(LEAST_TOKENS, plan.tokens >> halvings)
        return next(plans(thread, steps, cap, max(1, self.steps >> halvings)))


def can_shrink(jobs: Sequence[StoredStep], plan: Plan) -> bool:
    has_tries_left = all(job.failures < MAX_FAILURES - 1 for job in jobs)
    return has_tries_left and (plan.tokens > LEAST_TOKENS or len(jobs) > 1)
