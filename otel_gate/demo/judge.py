"""A judge that knows the demo's mistakes by heart. It is a script, and no model."""

import json
from typing import Any
from unittest.mock import patch

from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.demo.releases import MISTAKES
from otel_gate.judge.backends.base import Backend, Request, Response
from otel_gate.judge.forms import Form
from otel_gate.judge.questions import Questions
from otel_gate.metrics.ledger import Ledger
from otel_gate.model.usage import Usage
from otel_gate.problems import drafting, grouping
from otel_gate.settings import Settings
from otel_gate.worker.finder import ProblemFinder
from otel_gate.worker.loop import Worker
from otel_gate.worker.telemetry import Telemetry


class ScriptedJudge(Backend):
    """It is billed for the length of what it reads and writes, at the price of the settings' `judge_model`."""

    writes_text = True

    def __init__(self, *_: object) -> None:
        super().__init__("a script", "no model", None, None)

    @property
    def label(self) -> str:
        return "the demo's script, not a model"

    def decision(self, state: Any, questions: Questions, again: bool) -> Request:
        raise NotImplementedError("the script only writes")

    def writing(self, state: Any, form: Form, again: bool) -> Request:
        answer = {grouping.INSTRUCTIONS: _groups, drafting.INSTRUCTIONS: _pattern}.get(form.instructions, _mistakes)
        read = len(form.instructions + json.dumps(state) + form.request) // 4

        async def send() -> Response:
            reply = answer(state)
            return Response(lambda: form.read(reply), None, Usage(read, len(json.dumps(reply)) // 4))

        return Request(send, Usage(read, form.max_tokens))


def work(settings: Settings) -> None:
    """What `otel-gate work --once` does."""
    telemetry = Telemetry(Ledger(), MeterProvider().get_meter("demo"))
    with patch("otel_gate.judge.client.open_backend", ScriptedJudge):  # no setting can name it
        Worker(settings, telemetry, finder=ProblemFinder(settings, telemetry)).run(once=True)


def _mistakes(state: Any) -> dict[str, Any]:
    replies = [each for each in state.get("transcript", ()) if isinstance(each, dict) and "step" in each]
    mistakes = [
        {"step": reply["step"], "what": mistake.what, "harm": mistake.harm}
        for reply in replies
        for words, mistake in MISTAKES.items()
        if words in reply.get("assistant", "")
    ]
    return {"mistakes": mistakes}


def _groups(state: Any) -> dict[str, Any]:
    known = {title: int(number) for number, title in state["known"].items()}
    groups = [
        {"known": known.get(each.title, 0), "title": each.title, "change": each.change, "findings": numbers}
        for each in MISTAKES.values()
        if (numbers := [int(number) for number, what in state["findings"].items() if what == each.what])
    ]
    return {"problems": groups}


def _pattern(state: Any) -> dict[str, Any]:
    """Like a model, it cannot tell every problem from the text alone."""
    patterns = {each.title: each.pattern for each in MISTAKES.values()}
    return {"says": "", **patterns.get(state["problem"], {})}
