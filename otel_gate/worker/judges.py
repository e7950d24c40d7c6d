"""The models that judge a call's steps: the first decides, a stronger one settles doubts, and another explains."""

import logging
import re
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from otel_gate.judge import Judge, JudgeError, Unavailable
from otel_gate.judge.client import MAX_REQUESTS
from otel_gate.model.conversation import Result, digest_of
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from otel_gate.worker.call_limits import CallLimits
from otel_gate.worker.rubric import Rubric

_SAMPLE_TOKENS = 4_000
_STEP_HEADING = re.compile(r"\bStep (\d{1,3}):\s*")

log = logging.getLogger(__name__)

JudgeInput = dict[str, Any]
Results = dict[int, Result]  # by the step's number


class Judges:
    def __init__(self, settings: Settings) -> None:
        self._rubric = rubric = Rubric(settings)
        self._judge = Judge.from_settings(settings)
        self._stronger = Judge.from_settings(settings, settings.escalate) if settings.escalate else None
        self._explainer = Judge.from_settings(settings, settings.explain) if settings.explain else None
        if self._explainer and not self._explainer.can_explain:
            raise SettingsError(f"explain: {self._explainer.name} only makes decisions; name a model that writes text")
        self._all = [judge for judge in (self._judge, self._stronger, self._explainer) if judge]
        self._warned: set[str] = set()
        self.name, self.is_emulated = self._judge.name, self._judge.can_explain

        names = [judge and judge.name for judge in (self._judge, self._stronger, self._explainer)]
        self.setup = [names, rubric.questions, rubric.passing, settings.pass_threshold, settings.fail_threshold]
        self._rubric_version = digest_of(
            msgspec.json.encode([rubric.preface, *self.setup[1:]], order="sorted").decode()
        )
        self.priced_on: Hashable = None  # the `terms` that the figures below follow
        self.limits, self.cheapest, self.usd_a_token = CallLimits.to_context(None, rubric), 0.0, 0.0
        if not any(judge.states_price for judge in self._all):
            self.reprice()  # so that a missing price is refused at the start

    @property
    def terms(self) -> Hashable:
        """Changes when a judge learns something that changes a call's price or size."""
        return tuple(judge.terms for judge in self._all)

    async def prepare(self) -> None:
        """Learn what the judges' servers tell for nothing. Raises Unavailable while no call could be priced."""
        await self._judge.prepare()
        for second in self._all[1:]:
            with suppress(JudgeError):  # results are stored without its part
                await second.prepare()
        try:
            self.most_cost(self.state_of({}), 1)
        except SettingsError as error:
            raise Unavailable(str(error)) from None

    def reprice(self) -> bool:
        """Follow the judges' terms. True when they had changed."""
        if (terms := self.terms) == self.priced_on:
            return False
        self.limits = CallLimits.to_context(self._judge.context_tokens, self._rubric)
        self.cheapest = self.most_cost(self.state_of({}), 1)
        # A reservation takes each byte for a token. This is 0 for a judge that is paid by the call.
        questions = self._rubric.questions_on([1])
        short, long = (self._judge.max_cost("x" * n, questions) or 0.0 for n in (1, 1 + _SAMPLE_TOKENS))
        self.usd_a_token = (long - short) / MAX_REQUESTS / _SAMPLE_TOKENS
        self.priced_on = terms
        return True

    def state_of(self, evidence: JudgeInput) -> JudgeInput:
        return {"rubric": self._rubric.preface} | evidence

    def most_cost(self, state: JudgeInput, steps: int, brief: bool = False) -> float:
        """Covers escalation and explanation from the start, or a spent budget would never leave room for them."""
        numbers = range(1, steps + 1)
        questions = self._rubric.questions_on(numbers, brief)
        prices = [(judge, judge.max_cost(state, questions)) for judge in (self._judge, self._stronger) if judge]
        if self._explainer:
            prices.append((self._explainer, self._explainer.max_explain_cost(state, self._explain_request(numbers))))
        usd = 0.0
        for judge, price in prices:
            if price is None:
                raise SettingsError(
                    f"{judge.name} has no known price, so the budget cannot be kept; "
                    "set judge_price (--judge-price; USD a call, 0 if it is free) or add the model to prices"
                )
            usd += price
        return usd

    async def examine(self, state: JudgeInput, steps: int, *, retry: bool, brief: bool) -> list[Result]:
        """Raises what the first judge raises. Once that one has answered, its answers are kept whatever follows.

        Without `retry`, each model gets one request.
        """
        results = await self._ask(self._judge, state, range(1, steps + 1), retry, brief)
        doubtful = {n: each for n, each in results.items() if each.calibrated and each.outcome == "needs-review"}
        if self._stronger and doubtful:
            results |= await self._escalate(self._stronger, state, doubtful, retry, brief)
        if self._explainer and (flagged := {n: each for n, each in results.items() if each.outcome != "pass"}):
            await self._explain(self._explainer, state, flagged, retry)
        return list(results.values())

    async def try_on_nothing(self) -> float:
        """Ask about an empty conversation, which costs less than any other, and return the cost."""
        return (await self._ask(self._judge, self.state_of({}), [1], retry=False, brief=True))[1].cost

    def undecided(self, error: JudgeError, steps: int) -> list[Result]:
        failure: dict[str, Any] = {"cost": (error.cost or 0.0) / steps, "error": str(error), "error_type": error.code}
        return [Result("needs-review", self.name, self._rubric_version, time.time(), **failure) for _ in range(steps)]

    async def aclose(self) -> None:
        for judge in self._all:
            await judge.aclose()

    async def _ask(self, judge: Judge, state: JudgeInput, numbers: Sequence[int], retry: bool, brief: bool) -> Results:
        reply = await judge.ask_async(state, self._rubric.questions_on(numbers, brief), retry=retry)
        return {
            number: Result(
                outcome=assessment.outcome,
                judge=judge.name,
                rubric=self._rubric_version,
                judged_at=time.time(),
                cost=(reply.cost or 0.0) / len(numbers),
                calibrated=reply.calibrated,
                score=assessment.score,
                answers=msgspec.to_builtins(assessment.answers, str_keys=True),
            )
            for number, assessment in self._rubric.decide(reply, numbers, brief).items()
        }

    async def _escalate(self, judge: Judge, state: JudgeInput, doubtful: Results, retry: bool, brief: bool) -> Results:
        try:
            results = await self._ask(judge, state, list(doubtful), retry, brief)
        except JudgeError as error:
            self._note(doubtful, "escalation", error)
            return {}
        for number, result in results.items():
            result.cost += doubtful[number].cost
            result.escalated_from = doubtful[number].judge
        return results

    async def _explain(self, judge: Judge, state: JudgeInput, flagged: Results, retry: bool) -> None:
        try:
            explanation = await judge.explain_async(state, self._explain_request(list(flagged)), retry=retry)
        except JudgeError as error:
            self._note(flagged, "explanation", error)
            return
        _, *parts = _STEP_HEADING.split(explanation.text)
        by_number = {int(number): text.strip() for number, text in zip(parts[::2], parts[1::2], strict=True)}
        for number, result in flagged.items():
            result.explanation = by_number.get(number) or explanation.text
            result.cost += (explanation.cost or 0.0) / len(flagged)

    def _explain_request(self, numbers: Sequence[int]) -> str:
        rubric = self._rubric
        checks = msgspec.json.encode({name: rubric.questions[name] for name in rubric.passing}).decode()
        return (
            f"Steps {list(numbers)} failed these checks, or could not be cleared: {checks.replace('step {}', 'it')} "
            f"The answers that pass: {rubric.passing}. "
            'For each, write "Step N:" and then briefly what is wrong with it, or what a reviewer should check.'
        )

    def _note(self, results: Results, stage: str, error: JudgeError) -> None:
        for result in results.values():
            result.cost += (error.cost or 0.0) / len(results)
            result.notes.append(f"no {stage}: {error}")
        if (kind := f"{stage} {error.code}") not in self._warned:
            self._warned.add(kind)
            log.warning("a result was stored with no %s: %s", stage, error)
