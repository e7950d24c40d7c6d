"""Decisions and explanations from any back end that can complete a prompt."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from otel_gate.judge.answers import Answer
from otel_gate.judge.backends.base import OVERHEAD_TOKENS, Backend, Request, Response
from otel_gate.judge.emulation import options, prompts
from otel_gate.judge.emulation.json_reader import read_json
from otel_gate.judge.emulation.label_reader import Token, read_labels
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import FormatError, Refused
from otel_gate.judge.questions import Content, Questions
from otel_gate.model.usage import Usage

PLAIN_CHAT = "chat:"
MAX_LABELS = 20  # the most alternatives for which the chat API gives log probabilities
THINKING_TOKENS = 2048  # extra output for a model that cannot be told not to think


class Completion(NamedTuple):
    text: str
    model: str | None
    usage: Usage | None
    refused: bool = False
    tokens: Sequence[Token] = ()
    working_seconds: float | None = None


class ChatBackend(Backend):
    writes_text = True
    plain_chat = False
    asks_labels = False  # the server gives log probabilities
    schema_is_free = False  # the server makes a grammar of the schema, and keeps it out of the prompt
    thinking_tokens = 0

    @property
    def label(self) -> str:
        return PLAIN_CHAT * self.plain_chat + super().label

    @abstractmethod
    async def complete(self, prompt: Prompt) -> Completion: ...

    def limit(self, prompt: Prompt) -> Usage | None:
        return Usage(input=prompt.size + OVERHEAD_TOKENS, output=prompt.max_tokens + self.thinking_tokens)

    def decision(self, state: Content, questions: Questions, again: bool) -> Request:
        asked = prompts.grouped(questions)
        read: Callable[[Completion], dict[str, Answer]]
        if self.plain_chat:
            prompt = prompts.for_plain_chat(state, asked, again)
            read = lambda reply: read_json(reply.text, asked, lettered=False)  # noqa: E731
        elif self.asks_labels and not again and all(len(options.labels(q)) <= MAX_LABELS for q in asked.values()):
            prompt = prompts.for_labels(state, asked)
            read = lambda reply: self._labels(reply, asked)  # noqa: E731
        else:
            prompt = prompts.for_json(state, asked, again, exact=self.schema_is_free)
            read = lambda reply: read_json(reply.text, asked)  # noqa: E731
        return self._request(prompt, lambda reply: dict.fromkeys(questions) | read(reply))  # in the caller's order

    def explanation(self, state: Content, request: str) -> Request:
        return self._request(prompts.for_explanation(state, request), _text)

    def _labels(self, reply: Completion, questions: Questions) -> dict[str, Answer]:
        try:
            return read_labels(reply.tokens, questions)
        except FormatError:
            self.asks_labels = False  # this model needs the schema; do not pay twice for every call
            raise

    def _request(self, prompt: Prompt, reader: Callable[[Completion], Any]) -> Request:
        async def send() -> Response:
            reply = await self.complete(prompt)

            def read() -> Any:
                if reply.refused:
                    raise Refused("the model declined to answer")
                return reader(reply)

            return Response(read, reply.model, reply.usage, working_seconds=reply.working_seconds)

        return Request(send, self.limit(prompt))


def _text(reply: Completion) -> str:
    if not reply.text.strip():
        raise FormatError("the reply is empty")
    return reply.text.strip()
