"""OpenAI's Decisions API."""

from typing import Any

import httpx2
from msgspec import Struct

from otel_gate.judge.answers import Answer, ChoiceAnswer, YesNoAnswer
from otel_gate.judge.backends import native
from otel_gate.judge.backends.base import OVERHEAD_TOKENS, Request, Response
from otel_gate.judge.backends.openai_sdk import AtOpenAI, InputDetails, usage_of
from otel_gate.judge.emulation.options import described
from otel_gate.judge.errors import FormatError, InvalidRequest, Refused
from otel_gate.judge.questions import Choice, Content, Question, Questions, YesNo
from otel_gate.model.usage import Usage
from otel_gate.model.values import as_text


class _Option(Struct):
    value: str
    probability: float


class _Level(Struct):
    value: int
    probability: float


class _PredicateDecision(Struct, tag="predicate"):
    probability: float


class _ChoiceDecision(Struct, tag="choice"):
    choice: str
    confidence: float
    probabilities: list[_Option]


class _ScoreDecision(Struct, tag="score"):
    score: float
    confidence: float
    probabilities: list[_Level]


class _RefusedDecision(Struct, tag="refusal"):
    pass


class _DecisionsUsage(Struct):
    input_tokens: native.TokenCount
    output_tokens: native.TokenCount
    input_tokens_details: InputDetails | None = None


class _DecisionsReply(Struct):
    model: str
    usage: _DecisionsUsage
    answers: list[_PredicateDecision | _ChoiceDecision | _ScoreDecision | _RefusedDecision]


class Decisions(AtOpenAI):
    def decision(self, state: Content, questions: Questions, again: bool) -> Request:
        asked = [_question(name, question) for name, question in questions.items()]

        async def send() -> Response:
            # By its path, as version 2 of the SDK has no method for it.
            body = {"model": self.model, "input": as_text(state), "questions": asked}
            reply = await self.fetch(
                self.client.post("/decisions", body=body, cast_to=httpx2.Response), _DecisionsReply
            )
            usage = usage_of(reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.input_tokens_details)
            return Response(lambda: _answers(reply, questions), reply.model, usage, calibrated=True)

        # The API does not say that the input is billed only once for all the questions.
        each = native.most_tokens(state) + OVERHEAD_TOKENS
        question_tokens = native.most_question_tokens(questions)
        return Request(send, Usage(input=each * len(questions) + question_tokens, output=question_tokens))


def _question(name: str, question: Question) -> Any:
    instructions = as_text(question.instructions or "")
    if isinstance(question, YesNo):
        meanings = described(question) if question.criteria else []
        return {"type": "predicate", "name": name, "instructions": "\n".join([instructions, *meanings]).strip()}
    if len(question.criteria) < 2:
        raise InvalidRequest(f"question {name!r}: OpenAI Decisions needs at least two options or levels")
    common = {"name": name, "instructions": instructions or "Which fits best?"}
    if isinstance(question, Choice):
        choices = [
            {"value": option, **({"description": as_text(note)} if note else {})}
            for option, note in question.criteria.items()
        ]
        return {"type": "choice", "choices": choices, **common}
    return {"type": "score", "levels": [{"label": as_text(level)} for level in question.criteria], **common}


def _answers(reply: _DecisionsReply, questions: Questions) -> dict[str, Answer]:
    if len(reply.answers) != len(questions):
        raise FormatError("the reply is not one answer a question")
    return {
        name: native.checked(name, question, _answer(name, given))
        for (name, question), given in zip(questions.items(), reply.answers, strict=True)
    }


def _answer(name: str, given: _PredicateDecision | _ChoiceDecision | _ScoreDecision | _RefusedDecision) -> Answer:
    if isinstance(given, _PredicateDecision):
        return YesNoAnswer(given.probability)
    if isinstance(given, _ChoiceDecision):
        return ChoiceAnswer(given.choice, given.confidence, {one.value: one.probability for one in given.probabilities})
    if isinstance(given, _ScoreDecision):
        return native.score_answer(
            given.score, given.confidence, {one.value: one.probability for one in given.probabilities}
        )
    raise Refused(f"the model declined to answer {name!r}")
