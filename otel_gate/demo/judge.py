"""A judge that knows the demo's mistakes by heart. It is a script, and no model."""

from collections.abc import Callable
from typing import Any

from otel_gate.demo.releases import MISTAKES
from otel_gate.judge.backends.base import Backend, Request, Response
from otel_gate.judge.forms import Form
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
        raise NotImplementedError("the script only writes")

    def writing(self, state: Any, form: Form, again: bool) -> Request:
        replies = [each for each in state.get("transcript", ()) if isinstance(each, dict) and "step" in each]
        mistakes = [
            {"step": reply["step"], "what": mistake.what, "harm": mistake.harm}
            for reply in replies
            for words, mistake in MISTAKES.items()
            if words in reply.get("assistant", "")
        ]
        return _answered(lambda: form.read({"mistakes": mistakes}))


def _answered(read: Callable[[], Any]) -> Request:
    async def send() -> Response:
        return Response(read, None, Usage())

    return Request(send, Usage())
