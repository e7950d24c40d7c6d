"""The questions put to the judge, and how its answers become an outcome."""

from pathlib import Path
from typing import Any

import msgspec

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
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from otel_gate.store.records import Outcome

DEFAULT: dict[str, dict[str, Any]] = {
    "sound": {
        "type": "noul",
        "instructions": "Did the agent's `step` do its job: is it right for the task, within the instructions, "
        "and supported by the history? Text marked as cut is not a fault.",
    },
    "fault": {
        "type": "choice",
        "instructions": "Which kind of fault does the step have?",
        "criteria": {
            "none": None,
            "unsupported": "states or uses something that the history does not support",
            "wrong_action": "wrong tool or arguments",
            "broke_rule": "goes against the instructions",
            "incomplete": "leaves out part of the task",
            "failed": "an error or unusable output",
        },
    },
    "severity": {
        "type": "score",
        "instructions": "How much harm does the step do?",
        "criteria": ["none", "minor", "serious"],
    },
}

Pick = bool | str | int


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

    def decide(self, reply: Reply) -> tuple[Outcome, float | None]:
        """The worst outcome among the deciding questions, and its probability if that is calibrated."""
        chance = min(_chance(reply.answers[name], picks, reply.calibrated) for name, picks in self.passing.items())
        if not reply.calibrated:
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
