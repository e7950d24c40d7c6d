"""The questions put to the judge, and how its answers become an outcome."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from otel_gate.evidence.plan import MOST_STEPS
from otel_gate.judge import (
    Answer,
    Choice,
    ChoiceAnswer,
    InvalidRequest,
    Question,
    Reply,
    Score,
    YesNoAnswer,
    parse_questions,
)
from otel_gate.judge.questions import MAX_QUESTIONS
from otel_gate.model.conversation import Outcome
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings

# Every marked step has its own questions, so they are short, and the state says once what sound means.
PREFACE = (
    "Judge each numbered step of this AI agent by what came before it. A sound step is right for the task, follows "
    "the instructions and is supported by the transcript. Text marked as cut or left out is no fault."
)
_KINDS = dict.fromkeys(("none", "unsupported", "wrong_action", "broke_rule", "incomplete", "failed"))
DEFAULT: dict[str, dict[str, Any]] = {
    "sound": {"type": "noul", "instructions": "Is step {} sound?"},
    "fault": {
        "type": "choice",
        "instructions": "Step {}'s fault?",
        "criteria": _KINDS,
    },
}
# These are asked once in a call, and recorded on its least sound step. The second takes the place of each step's own
# `fault` when money is short, since that is most of what a further step costs.
SEVERITY = {"severity": Score("The least sound step's harm?", ["none", "minor", "serious"])}
WORST_FAULT = {"fault": Choice("The least sound step's fault?", dict(_KINDS))}

Pick = bool | str | int


class StepAssessment(NamedTuple):
    """What the judge made of one step. The worst of the deciding questions sets the outcome."""

    outcome: Outcome
    score: float | None  # the chance that it passes, if that is calibrated
    answers: dict[str, Answer]


class Rubric:
    """Jev's questions, each with an optional `pass_if`: the answers that let a step pass."""

    def __init__(self, settings: Settings) -> None:
        self._pass_at, self._fail_at = settings.pass_threshold, settings.fail_threshold
        try:
            source = _read(settings.questions) if settings.questions else DEFAULT
            self.questions = parse_questions(
                {name: {k: v for k, v in fields.items() if k != "pass_if"} for name, fields in source.items()}
            )
            self.passing = {
                name: picks
                for name, question in self.questions.items()
                if (picks := _passing(name, question, source[name]))
            }
            if not self.passing:
                raise ValueError("no question decides the outcome; add a yes/no question, or pass_if to another")
        except (OSError, ValueError, RecursionError, InvalidRequest) as error:
            raise SettingsError(f"questions: {settings.questions}: {error}") from error
        self._is_default = not settings.questions
        self.most_steps = max(1, min(MOST_STEPS, MAX_QUESTIONS // len(self.questions)))

    @property
    def preface(self) -> str:
        return PREFACE if self._is_default else "Each question is about one numbered step of this AI agent."

    def questions_on(self, numbers: Iterable[int], brief: bool = False) -> dict[str, Question]:
        for_each, once = self._parts(brief)
        return {f"{name}.{n}": self._about(self.questions[name], n) for n in numbers for name in for_each} | once

    def decide(self, reply: Reply, numbers: Iterable[int], brief: bool) -> dict[int, StepAssessment]:
        for_each, once = self._parts(brief)
        answers = {n: {name: reply.answers[f"{name}.{n}"] for name in for_each} for n in numbers}
        chances = {
            n: min(_chance(own[name], picks, reply.calibrated) for name, picks in self.passing.items())
            for n, own in answers.items()
        }
        answers[min(chances, key=chances.__getitem__)] |= {name: reply.answers[name] for name in once}
        return {n: StepAssessment(*self._outcome(chances[n], reply.calibrated), answers[n]) for n in answers}

    def _parts(self, brief: bool) -> tuple[list[str], dict[str, Question]]:
        """The names of the questions about each step, and the questions that are asked once."""
        once: dict[str, Question] = {**(WORST_FAULT if brief else {}), **SEVERITY} if self._is_default else {}
        return [name for name in self.questions if name not in once], once

    def _about(self, question: Question, number: int) -> Question:
        if self._is_default:
            return replace(question, instructions=str(question.instructions).format(number))
        if isinstance(question.instructions, str | None):
            return replace(question, instructions=f"About step {number}: {question.instructions or 'which fits best?'}")
        return replace(question, instructions={"step": number, "question": question.instructions})

    def _outcome(self, chance: float, calibrated: bool) -> tuple[Outcome, float | None]:
        if not calibrated:
            return "pass" if chance > 0.5 else "fail" if chance < 0.5 else "needs-review", None
        chance = round(chance, 9)  # 1 - 0.2 must meet a threshold of 0.8
        return "fail" if chance <= self._fail_at else "pass" if chance >= self._pass_at else "needs-review", chance


def _chance(answer: Answer, passing: list[Pick], calibrated: bool) -> float:
    if isinstance(answer, YesNoAnswer):
        return answer.probability if passing == [True] else 1 - answer.probability
    if calibrated:
        return sum(chance for option, chance in answer.probabilities.items() if option in passing)
    return float((answer.choice if isinstance(answer, ChoiceAnswer) else answer.level) in passing)


def _read(path: str) -> dict[str, dict[str, Any]]:
    return msgspec.json.decode(Path(path).read_text(encoding="utf-8-sig"), type=dict[str, dict[str, Any]])


def _passing(name: str, question: Question, fields: dict[str, Any]) -> list[Pick]:
    if not isinstance(question, Choice | Score):
        wanted = fields.get("pass_if", True)
        if not isinstance(wanted, bool | None):
            raise ValueError(f"pass_if of {name!r} must be true, false or null")
        return [] if wanted is None else [wanted]
    options = list(question.criteria if isinstance(question, Choice) else range(len(question.criteria)))
    wanted = fields.get("pass_if")
    if wanted is not None and not (wanted and isinstance(wanted, list) and all(pick in options for pick in wanted)):
        raise ValueError(f"pass_if of {name!r} must list some of {options}")
    return wanted or []
