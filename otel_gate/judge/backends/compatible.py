"""Any server of OpenAI's chat API, asked for JSON under a schema."""

import re
from typing import Any

from msgspec import Struct

from otel_gate.judge.backends.chat import MAX_LABELS, ChatBackend, Completion
from otel_gate.judge.backends.native import Count
from otel_gate.judge.backends.openai_sdk import InputDetails, OpenAISdkBackend, usage_of
from otel_gate.judge.emulation.label_reader import Token
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import JudgeError, Unavailable


class _Message(Struct):
    content: str | None = None
    refusal: str | None = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Usage(Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: InputDetails | None = None


class _Timings(Struct):
    """llama.cpp's account of its own work."""

    prompt_ms: float = 0
    predicted_ms: float = 0


class _Reply(Struct):
    choices: list[_Choice]
    model: str | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None


class Compatible(OpenAISdkBackend, ChatBackend):
    takes_schema = True
    schema_is_free = True

    def parameters(self, prompt: Prompt) -> dict[str, Any]:
        """The output cap, and whatever else this kind of server takes."""
        return {"max_tokens": prompt.max_tokens, "temperature": 0}

    async def complete(self, prompt: Prompt) -> Completion:
        parameters = self.parameters(prompt)
        if prompt.label_form:
            parameters |= {"logprobs": True, "top_logprobs": MAX_LABELS}
        if prompt.schema and self.takes_schema:
            schema = {"name": "answers", "schema": prompt.schema, "strict": True}
            parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        call = self.client.chat.completions.with_raw_response.create(
            model=self.model,
            messages=[{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}],
            extra_body=parameters,
        )
        try:
            reply = await self.fetch(call, _Reply)
        except JudgeError as error:
            raise self._without_unsupported(error, parameters) from None
        choice = reply.choices[0] if reply.choices else _Choice(_Message())
        usage, timings = reply.usage or _Usage(), reply.timings or _Timings()
        return Completion(
            choice.message.content or "",
            reply.model,
            usage_of(usage.prompt_tokens, usage.completion_tokens, usage.prompt_tokens_details),
            refused=bool(choice.message.refusal) or choice.finish_reason == "content_filter",
            tokens=(choice.logprobs and choice.logprobs.content) or (),
            working_seconds=(timings.prompt_ms + timings.predicted_ms) / 1000,
        )

    def _without_unsupported(self, error: JudgeError, parameters: dict[str, Any]) -> JudgeError:
        """When the server rejects logprobs or a schema, stop sending them, and have the request retried."""
        if "logprobs" in parameters and "logprobs" in error.detail:
            self.asks_labels = False
        elif "response_format" in parameters and re.search("response_format|json_schema", error.detail):
            self.takes_schema = False
        else:
            return error
        return Unavailable(str(error), billed=error.billed, detail=error.detail, retry_after=0)
