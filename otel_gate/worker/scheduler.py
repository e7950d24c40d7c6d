"""Chooses the next calls: ranks the conversations that have gone quiet, and leases the best that the budget allows."""

import hashlib
import math
import secrets
import time
from collections.abc import Callable

import msgspec

from otel_gate.evidence.render import evidence_of
from otel_gate.judge import JudgeError
from otel_gate.judge.client import MAX_REQUESTS
from otel_gate.model.conversation import Conversation, State, StoredStep, Texts
from otel_gate.problems.scanning import Scanner
from otel_gate.problems.trust import weight_of_matches
from otel_gate.ranking import sample
from otel_gate.ranking.risks import Risks
from otel_gate.ranking.worth import CALL_TOKENS, jobs_in_order, worth_of
from otel_gate.settings import Settings
from otel_gate.store import budget, reports
from otel_gate.store.budget import ROUNDING, Balance
from otel_gate.store.jobs import LeaseRequest, skip_audits
from otel_gate.store.queue import Queue
from otel_gate.worker.call_limits import can_shrink
from otel_gate.worker.calls import JudgeCall
from otel_gate.worker.judges import Judges

RANKED_AT_A_TIME = 32
RANKING_PAUSE_SECONDS = 0.5
# How long leasing waits for ranking to catch up: when the budget covers every conversation, and when it does not.
BRIEF_WAIT_SECONDS, LONG_WAIT_SECONDS = 1.0, 60.0
SURVEY_SECONDS = 10.0  # between looks at all the queued work, while ranking is behind
MAX_PASSED_OVER = 200


class Scheduler:
    def __init__(
        self,
        settings: Settings,
        judges: Judges,
        on_copy: Callable[[str, StoredStep], None],
        on_loss: Callable[[dict[str, int]], None],
    ) -> None:
        """`on_copy` is given each job, with its service, that gets the result of an identical call."""
        self.short_of_budget: str | None = None
        self._settings, self._judges, self._on_copy, self._on_loss = settings, judges, on_copy, on_loss
        self._risks = Risks(settings.risk_model)
        self._behind_since: float | None = None
        self._chance = self._allowance = self._held_back = 0.0
        self._ranked_ahead = 0  # conversations that this worker has ranked and not yet leased
        self._covers_all = self._covers_unranked = False
        self._next_ranking = self._next_survey = 0.0
        self._passed_over: set[str] = set()

    @property
    def can_put_off_ranking(self) -> bool:
        """Conversations that will all be judged need not be ranked at the expense of the calls."""
        return self._covers_unranked and self._ranked_ahead > RANKED_AT_A_TIME

    def rank(self, queue: Queue, hurry: bool) -> bool:
        """Rank some quiet conversations or, in a `hurry`, any. True while more are waiting for that."""
        if self.can_put_off_ranking and time.monotonic() < self._next_ranking:
            return True
        self._next_ranking = time.monotonic() + RANKING_PAUSE_SECONDS
        quiet = queue.quiet(-math.inf if hurry else self._settings.quiet_seconds, RANKED_AT_A_TIME)
        if quiet and (self._behind_since is None or time.monotonic() >= self._next_survey):
            self._survey(queue)
        if self._judges.has_own_questions and (audited := [each.key for each in quiet if _has_audits(each)]):
            # Such a judge is not asked what the rules decide, so it cannot check them.
            self._on_loss({"audit_skipped": queue.edit(lambda editor: skip_audits(editor, audited))})
            return True
        if quiet:
            quiet = (scanner := Scanner(queue)).with_matches(quiet)
        ranked = {conversation.key: conversation for conversation in quiet}
        if quiet:
            self._risks.refine(queue, quiet, queue.texts(quiet))
        for conversation in quiet:
            learned = self._risks.are_learned(conversation.service)
            conversation.worth = worth_of(conversation, by_the_call=not self._judges.usd_a_token, learned=learned)
            conversation.worth *= weight_of_matches(conversation, scanner)

        def store_ranking(stored: Conversation) -> None:
            mine = ranked[stored.key]
            if (stored.updated, _states(stored)) == (mine.updated, _states(mine)):
                for step, refined in zip(stored.steps, mine.steps, strict=True):
                    step.risk, step.reason = refined.risk, refined.reason
                stored.worth = mine.worth
                sample.draw(stored, self._chance, self._allowance, self._cost(stored.tokens, 1))

        queue.update(ranked, store_ranking)
        is_behind = len(quiet) == RANKED_AT_A_TIME
        self._ranked_ahead += len(quiet)
        self._covers_unranked &= is_behind
        self._behind_since = (self._behind_since or time.monotonic()) if is_behind else None
        return is_behind

    def lease(self, queue: Queue, room: int, last_round: bool, held_back: float) -> tuple[list[JudgeCall], bool]:
        """Up to `room` calls, and whether the line or the budget has run out.

        A call that does not fit waits for more production cost, and no cheaper one overtakes it. In a `last_round`
        there is no more to wait for, so the rest of the money goes on whatever fits. `held_back` is not to be spent.
        """
        if self._should_rank_first(last_round):
            return [], False
        if held_back < self._held_back:
            self._passed_over.clear()
        balance, self._held_back = queue.balance(), held_back
        balance.spent += held_back
        head = queue.ranked(room, self._passed_over)
        self._ranked_ahead = self._ranked_ahead - room if len(head) == room else 0
        if not head:
            self.short_of_budget = self.short_of_budget if self._passed_over else None
            return [], True
        texts, left = queue.texts(head), balance.remaining(self._settings.budget) + ROUNDING
        calls: dict[str, JudgeCall] = {}
        over = queue.over(head)
        for conversation in head:
            call = self._call(conversation, texts, conversation.key in over)
            if call.request.usd > left and not (balance.reserved or calls):  # no call under way could free more
                call.request.usd, call.retry = call.request.usd / MAX_REQUESTS, False
            calls[conversation.key] = call
            if (left := left - call.request.usd) < 0:
                break
        token = secrets.token_hex(8)
        reply = queue.lease(token, [call.request for call in calls.values()], held_back)
        for conversation, job in reply.copied:
            self._on_copy(conversation.service, job)
        for key in reply.leased:
            calls[key].token = token
        self.short_of_budget = None
        goes_on = bool(reply.leased or reply.copied or reply.taken)
        if reply.refused and not goes_on:
            goes_on = self._refused(queue, calls[reply.refused], reply.balance, last_round)
        return [calls[key] for key in reply.leased], not goes_on

    def _should_rank_first(self, last_round: bool) -> bool:
        """Money must not go on the first conversations before the best ones are known."""
        if self._behind_since is None:
            return False
        longest = BRIEF_WAIT_SECONDS if self._covers_all else math.inf if last_round else LONG_WAIT_SECONDS
        must_wait = time.monotonic() < self._behind_since + longest
        self._covers_unranked = self._covers_all and not must_wait
        return must_wait

    def _survey(self, queue: Queue) -> None:
        """Set the queued work against the money."""
        balance, self._next_survey = queue.balance(), time.monotonic() + SURVEY_SECONDS
        unranked, ranked = (self._cost(each.tokens, each.conversations) for each in queue.to_judge(reports.queued_work))
        self._covers_all = self._settings.budget * balance.production - balance.spent >= unranked + ranked
        if self._behind_since is None:  # until ranking catches up, all have the same chance
            self._allowance = self._settings.budget * balance.production
            self._chance = sample.chance_of(self._allowance, max(unranked, self._cost(*queue.demand())))

    def _cost(self, tokens: float, calls: float) -> float:
        """Roughly."""
        if rate := self._judges.usd_a_token:
            return rate * (tokens + calls * CALL_TOKENS)
        return calls * self._judges.cheapest / MAX_REQUESTS

    def _call(self, conversation: Conversation, texts: Texts, is_over: bool) -> JudgeCall:
        """The first call that its jobs need. One that cannot be made is free, and carries its own ending."""
        jobs = {job.id: job for job in jobs_in_order(conversation)}
        plan = self._judges.limits.first_plan(conversation, list(jobs.values()))
        unasked = LeaseRequest(conversation.key, plan.steps, 0.0, secrets.token_hex(16))
        call = JudgeCall(conversation, [jobs[step] for step in plan.steps], unasked, self._judges.priced_on)
        call.can_shrink = can_shrink(call.jobs, plan)
        try:
            call.evidence = evidence_of(conversation, texts, plan, is_over)
            call.request.usd = self._judges.most_cost(call.evidence)
            # A result can be shared only within a service, and under the same models, questions and thresholds.
            places = [bool(line.step) + (line.step in jobs) for line in plan.lines]
            asked = [conversation.service, self._judges.setup, places, call.evidence.state]
            call.request.digest = hashlib.sha256(msgspec.json.encode(asked, order="sorted")).hexdigest()[:24]
        except KeyError:
            call.error = "the stored transcript is damaged"
        except JudgeError as error:
            call.results = self._judges.undecided(error, len(plan.steps))
        except Exception as error:
            call.error = f"preparing the call raised {type(error).__name__}"
        return call

    def _refused(self, queue: Queue, call: JudgeCall, balance: Balance, last_round: bool) -> bool:
        """Note why the call does not fit. True when it has made way for others."""
        self.short_of_budget = _why_short(queue, call, balance, self._settings)
        left = balance.remaining(self._settings.budget) + ROUNDING
        if call.retry or not 0 < self._judges.cheapest / MAX_REQUESTS <= left:
            return False
        if call.request.usd > self._settings.budget * balance.production:
            queue.update([call.request.key], lambda conversation: _step_aside(conversation, call.request.usd))
            return True
        if last_round and len(self._passed_over) < MAX_PASSED_OVER:
            self._passed_over.add(call.request.key)
            return True
        return False


def _states(conversation: Conversation) -> list[State | None]:
    return [step.state for step in conversation.steps]


def _has_audits(conversation: Conversation) -> bool:
    return any(job.verdict != "UNCERTAIN" for job in conversation.jobs(State.QUEUED))


def _step_aside(conversation: Conversation, price: float) -> None:
    for job in conversation.jobs(State.QUEUED):
        job.state = State.OVER_BUDGET
    conversation.price, conversation.worth = price, None


def _why_short(queue: Queue, call: JudgeCall, balance: Balance, settings: Settings) -> str:
    hours = f"the last {settings.budget_window_hours:g} h"
    if not (balance.production or queue.to_judge(budget.has_production)):
        return (
            "the budget is empty: no production cost has been recorded; "
            "if the agent's spans have no token counts, as when it streams without include_usage, record them; "
            "if its model has no known price, add it to prices"
        )
    if call.conversation.backlog:
        return f"the backlog has used up {settings.budget:.1%} of its ${balance.production:,.6f} production cost"
    gone = (
        f"the production cost of these jobs has left the budget's window, which is {hours}; "
        "they wait for new traffic, or for a longer budget_window_hours"
    )
    if not balance.production:
        return f"the budget is empty: {gone}"
    is_old = call.jobs[0].created < time.time() - settings.budget_window_hours * 3600
    return (
        f"the budget is used up: the next call could cost ${call.request.usd:,.6f}, and "
        f"${balance.remaining(settings.budget):,.6f} is left of {settings.budget:.1%} of the "
        f"${balance.production:,.6f} that production cost in {hours}" + f"; {gone}" * is_old
    )
