"""A judge that knows the demo's mistakes by heart. It is a script, and no model."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from otel_gate.demo.releases import DOUBTFUL, MISTAKES, Mistake
from otel_gate.judge import Answer, Choice, ChoiceAnswer, Score, YesNoAnswer
from otel_gate.judge.backends.base import Backend, Request, Response
from otel_gate.judge.backends.native import score_answer
from otel_gate.judge.questions import Questions
from otel_gate.model.usage import Usage


class ScriptedJudge(Backend):
    writes_text = True

    def __init__(self, *_: object) -> None:
        super().__init__("a script", "no model", None, None)

    @property
    def label(self) -> str:
        return "the demo's script, not a model"

    def decision(self, state: Any, questions: Questions, again: bool) -> Request:
        replies = _replies(state)
        answers: dict[str, Answer] = {}
        for name, question in questions.items():
            number = name.partition(".")[2]
            if isinstance(question, Score):
                worst = max((mistake.severity for mistake in map(_mistake_in, replies.values()) if mistake), default=0)
                answer = score_answer(worst, 1.0, {level: float(level == worst) for level in range(3)})
                answers[name] = replace(answer, legend=dict(enumerate(question.criteria)))
            elif isinstance(question, Choice):
                kind = mistake.kind if (mistake := _mistake_in(replies[number])) else "none"
                answers[name] = ChoiceAnswer(kind, 1.0, {each: float(each == kind) for each in question.criteria})
            else:
                answers[name] = YesNoAnswer(
                    0.04 if _mistake_in(replies[number]) else 0.55 if DOUBTFUL in replies[number] else 0.97
                )
        return _answered(lambda: answers)

    def explanation(self, state: Any, request: str) -> Request:
        doubt = "Nothing in the transcript supports this, though it may be true."
        said = {n: mistake.explanation if (mistake := _mistake_in(r)) else doubt for n, r in _replies(state).items()}
        return _answered(lambda: " ".join(f"Step {number}: {text}" for number, text in said.items()))


def _replies(state: Any) -> dict[str, str]:
    """What each numbered step says. A step of the worker's trial requests is not there, and says nothing."""
    entries = state.get("transcript", []) if isinstance(state, dict) else []
    return defaultdict(str, {str(each["step"]): each.get("assistant", "") for each in entries if "step" in each})


def _mistake_in(reply: str) -> Mistake | None:
    return next((mistake for words, mistake in MISTAKES.items() if words in reply), None)


def _answered(read: Callable[[], Any]) -> Request:
    async def send() -> Response:
        return Response(read, None, Usage(), calibrated=True)

    return Request(send, Usage())
