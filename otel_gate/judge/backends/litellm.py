"""A LiteLLM proxy, which tells what its names for models cost and who serves them."""

from typing import ClassVar

from msgspec import Struct

from otel_gate.judge.backends.chat import CACHE_CONTROL
from otel_gate.judge.backends.compatible import Compatible
from otel_gate.judge.backends.openai import LEAST_REASONING, OPENAI_MODELS
from otel_gate.judge.backends.parameters import Parameters, Preferred
from otel_gate.settings import Price

_AT_OPENAI: Preferred = {name: OPENAI_MODELS[name] for name in ("service_tier", "prompt_cache_options")}
_MARKED: Preferred = {"cache_mark": [CACHE_CONTROL, None]}  # which the proxy translates for OpenAI
_BY_PROVIDER = {"openai": {**_AT_OPENAI, **_MARKED}, "azure": {**_AT_OPENAI, **_MARKED}}
_BY_PROVIDER |= {"anthropic": {**_MARKED}, "bedrock": {**_MARKED}}
_CACHE_WRITE = 1.25  # times the price of input, at OpenAI and Anthropic


class _Group(Struct):
    model_group: str
    providers: list[str] = []
    max_input_tokens: float | None = None
    input_cost_per_token: float | None = None
    output_cost_per_token: float | None = None


class _Groups(Struct):
    data: list[_Group]


class LiteLLM(Compatible):
    default_url = "http://127.0.0.1:4000"
    url_variable = "LITELLM_PROXY_API_BASE"
    key_variable = "LITELLM_PROXY_API_KEY"
    needs_key = False
    has_own_sdk = False
    schema_is_free = False
    states_price = True
    not_ready = (*Compatible.not_ready, 400, 401, 429, 500)  # or a wrong key would look like a missing price
    preferred: ClassVar[Preferred] = LEAST_REASONING

    async def describe(self) -> None:
        listed = await self.fetch(self.http.get(f"{self.root}/model_group/info", timeout=30), _Groups)
        for group in listed.data:
            if group.model_group != self.model:
                continue
            self.context = self.context or int(group.max_input_tokens or 0) or None
            if len(group.providers) == 1:
                self.parameters = Parameters({**self.preferred, **_BY_PROVIDER.get(group.providers[0], {})})
            if group.input_cost_per_token:  # zero stands for unknown too
                fresh, output = group.input_cost_per_token * 1e6, (group.output_cost_per_token or 0) * 1e6
                self.stated_price = Price(fresh, output, cache_write=fresh * _CACHE_WRITE)
