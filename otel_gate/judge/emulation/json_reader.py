"""Reads a JSON reply. Other names and spellings are accepted where they can mean one thing only."""

import json
import re
from typing import Any

from otel_gate.judge.answers import Answer, YesNoAnswer
from otel_gate.judge.emulation import options
from otel_gate.judge.errors import FormatError
from otel_gate.judge.questions import Question, Questions, Score, YesNo

_NUMBER = r"(\d{1,3}(?:\.\d+)?|\.\d+) ?(%?)"
_LABEL_AND_NUMBER = re.compile(rf"([A-Z]{{1,2}})[ :,]{{0,2}}({_NUMBER})")
_NUMBERED_KEY = re.compile(r"(?:q|question|answer)?(\d{1,3})\.?")
_NUMBERED_ANSWER = re.compile(r"(?<![\w.])(\d{1,3}): ?")
_PICK_FIELDS = {"answer", "pick", "choice", "option", "label", "letter", "level", "score", "value", "result"}
_CONFIDENCE_FIELDS = {"confidence", "certainty"}
_NUMBER_FIELDS = {"probability", "prob", "p", "percent", "chance", "noul", *_CONFIDENCE_FIELDS}


def read_json(text: str, questions: Questions, *, lettered: bool = True) -> dict[str, Answer]:
    """`lettered` says that the prompt numbered the questions and gave the options letters."""
    values = _by_question(object_in(text), list(questions), lettered)
    answers = {}
    for name, question in questions.items():
        try:
            answers[name] = _answer(question, values[name], lettered)
        except (KeyError, ValueError):
            raise FormatError(f"the answer to {name!r} is missing or not one of its options") from None
    return answers


def object_in(text: str) -> dict[str, Any]:
    """The one object in `text`, which may stand in a code fence or a sentence."""
    try:
        found: dict[str, Any] = json.loads(text[text.index("{") : text.rindex("}") + 1], object_pairs_hook=_unique)
    except (ValueError, RecursionError):
        raise FormatError("the reply is not a JSON object") from None
    return found


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a field is given twice")
    return fields


def _numbered_in(text: str) -> dict[str, str] | None:
    """The answers in "1:90 2:B85"."""
    before, *parts = _NUMBERED_ANSWER.split(text)
    if before.strip() or not parts:
        return None
    try:
        return _unique(
            [(number, answer.strip(" \n,;")) for number, answer in zip(parts[::2], parts[1::2], strict=True)]
        )
    except ValueError:
        raise FormatError("the reply answers a question twice") from None


def _by_question(reply: dict[str, Any], names: list[str], numbered: bool, wrappers: int = 3) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in reply.items():
        if (name := _question_named(key, names, numbered)) is not None and values.setdefault(name, value) != value:
            raise FormatError(f"the reply answers {name!r} twice")
    if values:
        return values
    inner = next(iter(reply.values())) if len(reply) == 1 else None
    if isinstance(inner, str):
        inner = _numbered_in(inner)
    if wrappers and isinstance(inner, dict):  # {"answers": {...}}
        return _by_question(inner, names, numbered, wrappers - 1)
    return {names[0]: reply} if len(names) == 1 else {}  # {"choice": "B", "confidence": 0.9}


def _question_named(key: str, names: list[str], numbered: bool) -> str | None:
    if numbered and (match := _NUMBERED_KEY.fullmatch(options.folded(key))) and 1 <= int(match[1]) <= len(names):
        return names[int(match[1]) - 1]
    index = _index_of(key, names)
    return None if index is None else names[index]


def _index_of(text: str, names: list[str]) -> int | None:
    if text in names:
        return names.index(text)
    alike = [index for index, name in enumerate(names) if options.folded(name) == options.folded(text)]
    return alike[0] if len(alike) == 1 else None


def _answer(question: Question, value: Any, lettered: bool) -> Answer:
    pick, number = _pick_and_number(question, value)
    if pick is None and isinstance(question, YesNo):
        return YesNoAnswer(_probability(number, lettered))
    index, sure = _option(question, pick, lettered), _probability(number, lettered)
    if isinstance(question, YesNo) and sure < 0.5:
        raise ValueError("the number contradicts the pick")
    return options.construct(question, index, sure)


def _pick_and_number(question: Question, value: Any) -> tuple[Any, Any]:
    if isinstance(value, list):
        pick, number = value
        return pick, number
    if isinstance(value, str) and (match := _LABEL_AND_NUMBER.fullmatch(value.strip())):
        return match[1], match[2]
    if not isinstance(value, dict):
        return None, value
    fields = {options.folded(key): item for key, item in value.items()}
    picks, numbers = fields.keys() & _PICK_FIELDS, fields.keys() & _NUMBER_FIELDS
    if len(picks) == len(numbers) == 1:
        pick, number_field = fields[picks.pop()], numbers.pop()
        if isinstance(question, YesNo) and number_field not in _CONFIDENCE_FIELDS and _option(question, pick, True):
            raise ValueError("the probability beside a no could be that of either answer")
        return pick, fields[number_field]
    # A confidence alone does not say in what.
    if len(known := (picks | numbers) - _CONFIDENCE_FIELDS) == 1 and not (picks and numbers):
        return _pick_and_number(question, fields[known.pop()])
    raise ValueError("no single pick and number")


def _option(question: Question, pick: Any, lettered: bool) -> int:
    if isinstance(pick, bool) and isinstance(question, YesNo):
        return 0 if pick else 1
    if isinstance(pick, str) and lettered and pick in options.labels(question):
        return options.labels(question).index(pick)
    # The prompt gave the levels no numbers, so a number is a level only where it is the level's own text.
    if isinstance(pick, str) or (isinstance(question, Score) and type(pick) is int):
        index = _index_of(str(pick), options.names(question))
        if index is not None:
            return index
    raise ValueError("not an option")


def _probability(number: Any, in_percent: bool) -> float:
    """A whole number is a percentage and a fraction is a probability. A bare 1 is read as the prompt asked."""
    match = None if isinstance(number, bool) else re.fullmatch(_NUMBER, str(number).strip())
    if not match or (value := float(match[1])) > 100:
        raise ValueError("not a probability")
    if match[2] or value >= 2:
        return round(value / 100, 6)
    if value > 1 or (in_percent and type(number) is int and number == 1):
        raise ValueError("could be a probability or a percentage")
    return 0.01 if in_percent and match[1] == "1" else value
