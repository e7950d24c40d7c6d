"""Whichever server is at `judge_url`. Its list of models tells what it is and, if unnamed, which model to ask."""

from msgspec import Struct

from otel_gate.judge.backends.chat import Completion
from otel_gate.judge.backends.compatible import Compatible
from otel_gate.judge.backends.llamacpp import LlamaCpp
from otel_gate.judge.backends.ollama import Ollama
from otel_gate.judge.backends.vllm import Vllm
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import JudgeError, Unavailable

_BY_OWNER: dict[str | None, type[Compatible]] = {"llamacpp": LlamaCpp, "vllm": Vllm, "library": Ollama}


class _Model(Struct):
    id: str
    owned_by: str | None = None


class _Models(Struct):
    data: list[_Model] | None


class Local(Compatible):
    default_model = ""
    _server: Compatible | None = None

    async def prepare(self) -> None:
        if self._server is None:
            try:
                listed = (await self.fetch(self.client.models.with_raw_response.list(timeout=10), _Models)).data or []
            except JudgeError as error:
                raise Unavailable(f"{self.name}: cannot list the models: {error}", detail=error.detail) from None
            self._server = self._server or self._identify(listed)
        await self._server.prepare()

    async def complete(self, prompt: Prompt) -> Completion:
        assert self._server is not None
        try:
            return await self._server.complete(prompt)
        finally:
            self.asks_labels &= self._server.asks_labels

    async def aclose(self) -> None:
        await super().aclose()
        if self._server is not None:
            await self._server.aclose()

    def _identify(self, listed: list[_Model]) -> Compatible:
        if not self.model and len(listed) != 1:
            raise Unavailable(f"{self.name}: the server lists {len(listed)} models; name one, as local:MODEL")
        self.model = self.model or listed[0].id
        kind = next((_BY_OWNER[model.owned_by] for model in listed if model.owned_by in _BY_OWNER), Compatible)
        self.asks_labels = kind.asks_labels
        return kind(self.name, self.model, self.url, self._key)
