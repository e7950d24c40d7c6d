"""The models that judge a call's steps: the first decides, a stronger one settles doubts, and another explains."""

import logging
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from otel_gate.evidence.render import NO_EVIDENCE, Evidence
from otel_gate.judge import Judge, JudgeError, Unavailable
from otel_gate.judge.client import MAX_REQUESTS
from otel_gate.model.conversation import Result, digest_of
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from otel_gate.worker.call_limits import CallLimits
from otel_gate.worker.judgement import Judgement, Reading
from otel_gate.worker.mistakes import MistakeList
from otel_gate.worker.questions import StepQuestions

_SAMPLE_TOKENS = 4_000

log = logging.getLogger(__name__)


class Judges:
    def __init__(self, settings: Settings, judge: Judge | None = None) -> None:
        """`judge` takes the place of the one that the settings name."""
        self._questions, self._mistakes = StepQuestions(settings), MistakeList(settings.criteria)
        self.has_own_questions = bool(settings.questions)
        self._judge = judge or Judge.from_settings(settings)
        self._stronger = Judge.from_settings(settings, settings.escalate) if settings.escalate else None
        self._explainer = Judge.from_settings(settings, settings.explain) if settings.explain else None
        if self._explainer and not self._explainer.can_explain:
            raise SettingsError(f"explain: {self._explainer.name} only makes decisions; name a model that writes text")
        if self._rubric_of(self._judge) is self._mistakes:  # it is never unsure, and writes its own sentences
            self._stronger = self._explainer = None
        self._all = [judge for judge in (self._judge, self._stronger, self._explainer) if judge]
        self.writer = self._judge if self._judge.can_explain else self._explainer
        self._may_use_flex = settings.judge_tier == "auto"
        self._warned: set[str] = set()
        self.name, self.is_emulated = self._judge.name, self._judge.can_explain

        questions, thresholds = self._questions, [settings.pass_threshold, settings.fail_threshold]
        rubric = [self._mistakes.instructions, questions.preface, questions.questions, questions.passing, *thresholds]
        self._rubric_version = digest_of(msgspec.json.encode(rubric, order="sorted").decode())
        self.setup = [[judge.name for judge in self._all], self._rubric_version]
        self.priced_on: Hashable = None  # the `terms` that the figures below follow
        self.limits, self.cheapest, self.usd_a_token = CallLimits(), 0.0, 0.0
        if not any(judge.states_price for judge in self._all):
            self.reprice()  # so that a missing price is refused at the start

    @property
    def terms(self) -> Hashable:
        """Changes when a judge learns something that changes a call's price or size."""
        return tuple(judge.terms for judge in self._all)

    @property
    def offer_flex(self) -> bool:
        return self._may_use_flex and any(judge.offers_flex for judge in self._all)

    async def prepare(self) -> None:
        """Learn what the judges' servers tell for nothing. Raises Unavailable while no call could be priced."""
        await self._judge.prepare()
        for second in self._all[1:]:
            with suppress(JudgeError):  # results are stored without its part
                await second.prepare()
        try:
            self.most_cost(NO_EVIDENCE)
        except SettingsError as error:
            raise Unavailable(str(error)) from None

    def reprice(self) -> bool:
        """Follow the judges' terms. True when they had changed."""
        if (terms := self.terms) == self.priced_on:
            return False
        judge, rubric = self._judge, self._rubric_of(self._judge)
        self.limits = CallLimits.to_context(judge.context_tokens, *rubric.size(judge.context_tokens))
        self.cheapest = self.most_cost(NO_EVIDENCE)
        # A reservation takes each byte for a token. This is 0 for a judge that is paid by the call.
        samples = (NO_EVIDENCE._replace(state={"": "x" * size}) for size in (1, 1 + _SAMPLE_TOKENS))
        short, long = (rubric.most_cost(judge, sample, [1]) or 0.0 for sample in samples)
        self.usd_a_token = (long - short) / MAX_REQUESTS / _SAMPLE_TOKENS
        self.priced_on = terms
        return True

    def most_cost(self, evidence: Evidence) -> float:
        """Covers escalation and explanation from the start, or a spent budget would never leave room for them."""
        numbers, deciding = _numbers_of_jobs(evidence), filter(None, (self._judge, self._stronger))
        prices = [(judge, self._rubric_of(judge).most_cost(judge, evidence, numbers)) for judge in deciding]
        if self._explainer:
            hint = self._hint(sorted(set(evidence.numbers.values())))
            prices.append((self._explainer, self._mistakes.most_cost(self._explainer, evidence, numbers, hint)))
        usd = 0.0
        for judge, price in prices:
            if price is None:
                raise SettingsError(
                    f"{judge.name} has no known price, so the budget cannot be kept; "
                    "set judge_price (--judge-price; USD a call, 0 if it is free) or add the model to prices"
                )
            usd += price
        return usd

    async def examine(self, evidence: Evidence, *, retry: bool) -> Judgement:
        """Raises what the first judge raises. Once that one has answered, its answers are kept whatever follows.

        Without `retry`, each model gets one request.
        """
        first = await self._rubric_of(self._judge).ask(self._judge, evidence, _numbers_of_jobs(evidence), retry=retry)
        reading = Reading(evidence, self._judge.name, self._rubric_version, first)
        if self._stronger and first.calibrated and (doubtful := reading.numbers_with("needs-review")):
            try:
                second = await self._rubric_of(self._stronger).ask(self._stronger, evidence, doubtful, retry=retry)
                reading.escalate(self._stronger.name, second)
            except JudgeError as error:
                self._note(reading, doubtful, "escalation", error)
        if self._explainer and (unexplained := reading.unexplained()):
            try:
                hint = self._hint(unexplained)
                reading.explain(
                    await self._mistakes.ask(self._explainer, evidence, unexplained, retry=retry, hint=hint)
                )
            except JudgeError as error:
                self._note(reading, unexplained, "explanation", error)
        return reading.judgement(self._questions.sentence)

    async def try_on_nothing(self) -> float:
        """Ask about an empty conversation, which costs less than any other, and return the cost."""
        return (await self._rubric_of(self._judge).ask(self._judge, NO_EVIDENCE, [1], retry=False)).receipt.cost or 0.0

    def undecided(self, error: JudgeError, jobs: int) -> list[Result]:
        failure: dict[str, Any] = {"cost": (error.cost or 0.0) / jobs, "error": str(error), "error_type": error.code}
        return [Result("needs-review", self.name, self._rubric_version, time.time(), **failure) for _ in range(jobs)]

    async def aclose(self) -> None:
        for judge in self._all:
            await judge.aclose()

    def _rubric_of(self, judge: Judge) -> MistakeList | StepQuestions:
        return self._mistakes if judge.can_explain and not self.has_own_questions else self._questions

    def _hint(self, numbers: Sequence[int]) -> str:
        return f"Another judge has failed steps {list(numbers)}. {self._questions.checks()}Say what is wrong in those. "

    def _note(self, reading: Reading, numbers: Sequence[int], stage: str, error: JudgeError) -> None:
        reading.note(numbers, f"no {stage}: {error}", error.cost)
        if (kind := f"{stage} {error.code}") not in self._warned:
            self._warned.add(kind)
            log.warning("a result was stored with no %s: %s", stage, error)


def _numbers_of_jobs(evidence: Evidence) -> list[int]:
    return sorted({evidence.numbers[job] for job in evidence.jobs})
