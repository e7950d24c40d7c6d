"""The models that judge one step: the first decides, a stronger one settles doubts, and another explains."""

import hashlib
import logging
import time
from typing import Any

import msgspec

from otel_gate.judge import FormatError, Judge, JudgeError, Reply, Unavailable
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from otel_gate.store.records import Offer, Result
from otel_gate.worker.rubric import Rubric

log = logging.getLogger(__name__)

Evidence = dict[str, Any]


class Panel:
    def __init__(self, settings: Settings) -> None:
        self._rubric = Rubric(settings)
        self._judge = Judge.from_settings(settings)
        self._stronger = Judge.from_settings(settings, settings.escalate) if settings.escalate else None
        self._explainer = Judge.from_settings(settings, settings.explain) if settings.explain else None
        if self._explainer and not self._explainer.can_explain:
            raise SettingsError(f"explain: {self._explainer.name} only makes decisions; name a model that writes text")
        self._judges = [judge for judge in (self._judge, self._stronger, self._explainer) if judge]
        self._warned: set[str] = set()
        self.name = self._judge.name

        asked = {name: self._rubric.questions[name] for name in self._rubric.passing}
        self._explain_request = (
            "The state is one step of an AI agent. It failed these checks, or could not be cleared: "
            f"{msgspec.json.encode(asked).decode()} The answers that pass: {self._rubric.passing}. "
            "Say briefly what is wrong with the step, or what a reviewer should check."
        )
        # A result can be shared only if it came from the same models, questions and thresholds.
        names = [judge and judge.name for judge in (self._judge, self._stronger, self._explainer)]
        thresholds = [settings.pass_threshold, settings.fail_threshold]
        self._setup = [names, self._rubric.questions, self._rubric.passing, thresholds]
        self.cheapest = self.offer({"step": ""}).usd

    def offer(self, evidence: Evidence) -> Offer:
        """Covers escalation and explanation from the start, or a spent budget would never leave room for them."""
        questions = self._rubric.questions
        prices = [(judge, judge.max_cost(evidence, questions)) for judge in (self._judge, self._stronger) if judge]
        if self._explainer:
            prices.append((self._explainer, self._explainer.max_explain_cost(evidence, self._explain_request)))
        usd = 0.0
        for judge, price in prices:
            if price is None:
                raise SettingsError(
                    f"{judge.name} has no known price, so the budget cannot be kept; "
                    "set judge_price (--judge-price; USD a call, 0 if it is free) or add the model to prices"
                )
            usd += price
        digest = hashlib.sha256(msgspec.json.encode([self._setup, evidence], order="sorted"))
        return Offer(usd, digest.hexdigest()[:32])

    async def examine(self, evidence: Evidence, *, retry: bool, final: bool) -> Result:
        """Raises Unavailable when the first judge is. Once that one is paid, its answer is kept whatever follows.

        Without `retry`, each model gets one request. Unless the attempt is `final`, FormatError is raised too.
        """

        async def ask(judge: Judge) -> Result:
            return self._decided(judge, await judge.ask_async(evidence, self._rubric.questions, retry=retry))

        try:
            result = await ask(self._judge)
        except JudgeError as error:
            if isinstance(error, Unavailable) or (isinstance(error, FormatError) and not final):
                raise
            result = self.undecided(error)
        if self._stronger and result.calibrated and result.outcome == "needs-review":
            try:
                second = await ask(self._stronger)
                result = msgspec.structs.replace(second, cost=result.cost + second.cost, escalated_from=result.judge)
            except JudgeError as error:
                self._note(result, "escalation", error)
        if self._explainer and result.outcome != "pass":
            try:
                explanation = await self._explainer.explain_async(evidence, self._explain_request, retry=retry)
                result.explanation = explanation.text
                result.cost += explanation.cost or 0.0
            except JudgeError as error:
                self._note(result, "explanation", error)
        return result

    def undecided(self, error: JudgeError) -> Result:
        return Result(
            outcome="needs-review",
            judge=self.name,
            judged_at=time.time(),
            cost=error.cost or 0.0,
            error=str(error),
            error_type=error.code,
        )

    async def aclose(self) -> None:
        for judge in self._judges:
            await judge.aclose()

    def _decided(self, judge: Judge, reply: Reply) -> Result:
        outcome, score = self._rubric.decide(reply)
        return Result(
            outcome=outcome,
            judge=judge.name,
            judged_at=time.time(),
            cost=reply.cost or 0.0,
            calibrated=reply.calibrated,
            score=score,
            answers=msgspec.to_builtins(reply.answers, str_keys=True),
        )

    def _note(self, result: Result, stage: str, error: JudgeError) -> None:
        result.cost += error.cost or 0.0
        result.notes.append(f"no {stage}: {error}")
        if (kind := f"{stage} {error.code}") not in self._warned:
            self._warned.add(kind)
            log.warning("a result was stored with no %s: %s", stage, error)
