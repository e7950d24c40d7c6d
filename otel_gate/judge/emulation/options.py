"""Every question as a list of lettered options, and the answer that a pick and one number stand for."""

import re
from collections.abc import Sequence
from string import ascii_uppercase

from otel_gate.judge.answers import Answer, ChoiceAnswer, ScoreAnswer, YesNoAnswer
from otel_gate.judge.questions import Choice, Question, YesNo
from otel_gate.model.values import as_text

_LETTERS = [*ascii_uppercase, *(first + second for first in ascii_uppercase for second in ascii_uppercase)]


def names(question: Question) -> list[str]:
    if isinstance(question, YesNo):
        return ["yes", "no"]
    return [as_text(option) for option in question.criteria]


def labels(question: Question) -> list[str]:
    return ["Y", "N"] if isinstance(question, YesNo) else _LETTERS[: len(question.criteria)]


def label_pattern(question: Question) -> str:
    """Matches one of the question's labels. Single letters make a class that regexes and grammars both read."""
    own = labels(question)
    if isinstance(question, YesNo):
        return "[YN]"
    return f"[A-{own[-1]}]" if len(own[-1]) == 1 else f"({'|'.join(own)})"


def described(question: Question) -> list[str]:
    """Each option's name, and its description where it has one."""
    if isinstance(question, YesNo):
        notes = [(question.criteria or {}).get("true"), (question.criteria or {}).get("false")]
    elif isinstance(question, Choice):
        notes = list(question.criteria.values())
    else:
        return names(question)
    return [f"{name}: {as_text(note)}" if note else name for name, note in zip(names(question), notes, strict=True)]


def folded(text: str) -> str:
    """For comparing names whatever their case and separators."""
    return re.sub(r"[\s_-]+", "", text).casefold()


def construct(question: Question, pick: int, number: float) -> Answer:
    """The pick gets `number`, but never less than 1/n, and the other options share the rest equally."""
    if isinstance(question, YesNo):
        sure = max(number, 0.51)  # at one half, the pick could not be told from the probability
        return YesNoAnswer(round(1 - sure if pick else sure, 6))
    count = len(question.criteria)
    top = max(number, 1 / count) if count > 1 else 1.0
    spread = [top if index == pick else (1 - top) / (count - 1) for index in range(count)]
    shown = [round(probability, 6) for probability in spread]
    if isinstance(question, Choice):
        options = list(question.criteria)
        confidence = (top - 1 / count) / (1 - 1 / count) if count > 1 else 1.0
        return ChoiceAnswer(options[pick], round(confidence, 6), dict(zip(options, shown, strict=True)))
    return ScoreAnswer(
        score=round(sum(level * probability for level, probability in enumerate(spread)), 6),
        level=pick,
        confidence=round(_score_confidence(spread, pick), 6),
        probabilities=dict(enumerate(shown)),
        legend=dict(enumerate(question.criteria)),
    )


def _score_confidence(spread: Sequence[float], mode: int) -> float:
    """Jev's formula: the mean distance from the mode, against that of an even spread from its middle."""
    count = len(spread)
    even = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    distance = sum(probability * abs(level - mode) for level, probability in enumerate(spread))
    return max(0.0, 1 - distance / even) if count > 1 else 1.0
