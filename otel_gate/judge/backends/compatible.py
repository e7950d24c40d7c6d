"""Any server of OpenAI's chat API. The other back ends of this API differ from it mostly in data."""

from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from otel_gate.judge.backends.chat import MAX_LABELS, ChatBackend, Completion, marked
from otel_gate.judge.backends.chat_reply import ChatReply
from otel_gate.judge.backends.openai_sdk import OpenAISdkBackend
from otel_gate.judge.backends.parameters import Preferred
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import JudgeError, Unavailable


class _Meta(Struct):
    n_ctx: int | None = None


class ListedModel(Struct):
    """An entry of /v1/models, with its context size as vLLM, LiteLLM or llama.cpp gives it."""

    id: str
    owned_by: str | None = None
    max_model_len: int | None = None
    max_input_tokens: int | None = None
    meta: _Meta | None = None


class _Models(Struct):
    data: list[ListedModel] | None


class OpenAIChat(OpenAISdkBackend, ChatBackend):
    preferred: ClassVar[Preferred] = {
        "output_cap": ["max_tokens", "max_completion_tokens"],
        "temperature": [0, None],
        "schema": [True, None],
    }

    def body(self, prompt: Prompt, parameters: dict[str, Any]) -> dict[str, Any]:
        body = dict(parameters)
        body[body.pop("output_cap")] = prompt.max_tokens
        user = marked(prompt, body.pop("cache_mark", None))
        if "top_logprobs" in body:
            body["logprobs"] = True
        if body.pop("schema", None):
            schema = {"name": "answers", "schema": prompt.schema, "strict": True}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body | {"messages": [{"role": "system", "content": prompt.system}, {"role": "user", "content": user}]}

    def headers(self, parameters: dict[str, Any]) -> dict[str, str]:
        return {}

    async def complete(self, prompt: Prompt, parameters: dict[str, Any]) -> Completion:
        body, headers = self.body(prompt, parameters), self.headers(parameters)
        create = self.client.chat.completions.with_raw_response.create
        call = create(model=self.model, messages=body.pop("messages"), extra_body=body, extra_headers=headers)
        response = await self.response_to(call)
        reply = self.decoded(response, ChatReply)
        if failure := reply.failure:
            raise self.refusal(failure.status, msgspec.to_builtins(failure), response.headers)
        return reply.completion(response.headers)


class Compatible(OpenAIChat):
    """A server that the user runs, or of which nothing is known."""

    schema_is_free = True
    may_cut = True
    timeout = 600.0  # without a GPU, reading one conversation can take minutes
    not_ready: tuple[int | None, ...] = (None, 502, 503)  # statuses that mean "ask later", not "will not tell"
    _described = False

    async def prepare(self) -> None:
        await super().prepare()
        if not self._described:
            try:
                await self.describe()
            except JudgeError as error:
                if isinstance(error, Unavailable) and error.status in self.not_ready:
                    raise
            self._described = True

    async def describe(self) -> None:
        """Learn the model's context size. A server that will not tell is asked all the same."""
        listed = await self.models()
        for model in listed:
            if model.id == self.model or len(listed) == 1:
                stated = model.max_model_len or model.max_input_tokens or (model.meta or _Meta()).n_ctx
                self.context = self.context or stated

    async def models(self) -> list[ListedModel]:
        return (await self.fetch(self.client.models.with_raw_response.list(timeout=10), _Models)).data or []


class OwnServer(Compatible):
    """llama.cpp, vLLM or Ollama. They give log probabilities, can stop thinking, and refuse a prompt too long."""

    preferred: ClassVar[Preferred] = {**Compatible.preferred, "top_logprobs": [MAX_LABELS, None]}
    may_think = False
    may_cut = False
