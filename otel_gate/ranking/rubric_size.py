"""The tokens that a judge's call takes beside its evidence. A test compares these with the worker's real requests."""

from pathlib import Path

from otel_gate.model.usage import Usage
from otel_gate.pricing.tokens import count_tokens
from otel_gate.settings import Settings

_MISTAKE_LIST = Usage(305, 20)  # the reply has a mistake in one call of four, and is otherwise an empty list
_CRITERIA_IN_A_LIST = 55
# A decision model's default questions.
_DECIDING, _EACH_JOB = 85, 13
_WHICH_STEP, _EACH_OPTION = 25, 2  # a question that picks one of the steps
# The user's own questions. A chat model has to be told the format, and it writes its answers.
_OWN_DECIDING, _OWN_CHATTING, _OWN_ANSWERS = Usage(45), Usage(100, 8), 6


class RubricSize:
    def __init__(self, settings: Settings) -> None:
        self._own_questions = _tokens_of_questions(settings.questions) if settings.questions else None
        self._criteria = [count_tokens(f"{name} {name} {text}") for name, text in settings.criteria.items()]

    def usage(self, only_decides: bool, jobs: int, other_steps: int) -> Usage:
        if self._own_questions is None and not only_decides:
            criteria = _CRITERIA_IN_A_LIST * bool(self._criteria) + sum(self._criteria)
            return Usage(_MISTAKE_LIST.input + criteria, _MISTAKE_LIST.output)
        criteria = sum(self._criteria) + len(self._criteria) * _which_of(jobs + other_steps)
        if self._own_questions is None:
            return Usage(_DECIDING + jobs * _EACH_JOB + _which_of(other_steps) + criteria)
        call, answers = (_OWN_DECIDING, 0) if only_decides else (_OWN_CHATTING, _OWN_ANSWERS)
        return Usage(call.input + jobs * self._own_questions + criteria, call.output + jobs * answers)


def _which_of(steps: int) -> int:
    return steps and _WHICH_STEP + steps * _EACH_OPTION


def _tokens_of_questions(path: str) -> int:
    try:
        return count_tokens(" ".join(Path(path).read_text(encoding="utf-8-sig").split()))
    except (OSError, ValueError):
        return _EACH_JOB  # the file may be on the worker's machine alone, and the worker says what is wrong with it
