"""Ollama. Its OpenAI endpoint can neither set the context size nor refuse a long prompt, so its own API is used."""

from typing import Any, ClassVar

from msgspec import Struct

from otel_gate.judge.backends.chat import Completion
from otel_gate.judge.backends.compatible import OwnServer
from otel_gate.judge.backends.native import TokenCount
from otel_gate.judge.backends.openai_sdk import usage_of
from otel_gate.judge.backends.parameters import Preferred
from otel_gate.judge.emulation.label_reader import Token
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import Unavailable

LEAST_CONTEXT = 16384  # Ollama's own default, without a large GPU, is 4,096: too little for a conversation


class _ShowReply(Struct):
    model_info: dict[str, Any] = {}


class _Loaded(Struct):
    name: str
    context_length: int = 0


class _Running(Struct):
    models: list[_Loaded] = []


class _OllamaMessage(Struct):
    content: str = ""
    thinking: str = ""


class _OllamaReply(Struct):
    model: str
    message: _OllamaMessage
    done_reason: str = ""
    logprobs: list[Token] | None = None
    prompt_eval_count: TokenCount | None = None
    prompt_eval_duration: int = 0
    eval_count: TokenCount = 0
    eval_duration: int = 0


class Ollama(OwnServer):
    default_url = "http://127.0.0.1:11434"
    preferred: ClassVar[Preferred] = {**OwnServer.preferred, "reasoning_effort": ["none", None]}
    may_cut = True  # behind a gateway that passes only /v1, and in versions that ignore "truncate"
    not_ready = (*OwnServer.not_ready, 500)  # the model could not be loaded
    _has_own_api = False

    async def describe(self) -> None:
        try:
            shown = await self.fetch(self._post("show", timeout=30), _ShowReply)
        except Unavailable as error:
            if error.status == 404 and "model" in error.detail:
                raise Unavailable("the server does not have this model; get it with `ollama pull`") from None
            raise
        trained = shown.model_info.get(f"{shown.model_info.get('general.architecture')}.context_length")
        wanted = self.context or max(LEAST_CONTEXT, await self._configured_context())
        self.context = min(wanted, trained or wanted)
        self._has_own_api = True

    async def complete(self, prompt: Prompt, parameters: dict[str, Any]) -> Completion:
        if not self._has_own_api:
            return await super().complete(prompt, parameters)
        body = self.body(prompt, parameters)
        call = self._post(
            "chat",
            **{name: body[name] for name in ("messages", "logprobs", "top_logprobs") if name in body},
            format=prompt.schema if "schema" in parameters else None,
            think=False if "reasoning_effort" in parameters else None,
            truncate=False,
            shift=False,
            options={"num_ctx": self.context, "num_predict": prompt.max_tokens, "temperature": 0},
        )
        reply = await self.fetch(call, _OllamaReply)
        return Completion(
            reply.message.content,
            reply.model,
            usage_of(reply.prompt_eval_count, reply.eval_count, None),
            cut_off=reply.done_reason == "length",
            thought=bool(reply.message.thinking),
            tokens=reply.logprobs or (),
            working_seconds=(reply.prompt_eval_duration + reply.eval_duration) / 1e9,
        )

    async def _configured_context(self) -> int:
        """What the server and the Modelfile give this model, which shows only once it is loaded."""
        await self.response_to(self._post("generate", timeout=self.timeout))  # with no prompt, it only loads
        running = await self.fetch(self.http.get(f"{self.root}/api/ps", timeout=30), _Running)
        names = (self.model, f"{self.model}:latest")
        return next((loaded.context_length for loaded in running.models if loaded.name in names), 0)

    def _post(self, action: str, timeout: float | None = None, **fields: Any) -> Any:
        body = {"model": self.model, "stream": False} | {k: v for k, v in fields.items() if v is not None}
        return self.http.post(f"{self.root}/api/{action}", json=body, timeout=timeout or self.http.timeout)
