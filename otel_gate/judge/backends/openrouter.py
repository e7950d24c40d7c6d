"""OpenRouter, which says in each reply what it charged."""

from otel_gate.judge.backends.chat import CACHE_CONTROL
from otel_gate.judge.backends.compatible import OpenAIChat
from otel_gate.judge.backends.openai import EXPLICIT_CACHE, LEAST_REASONING
from otel_gate.judge.backends.parameters import Parameters, Preferred

# Other makers' models cache by themselves, for nothing.
_CACHING: dict[str, Preferred] = {"openai": EXPLICIT_CACHE, "anthropic": {"cache_mark": [CACHE_CONTROL, None]}}


class OpenRouter(OpenAIChat):
    default_url = "https://openrouter.ai/api/v1"
    url_variable = "OPENROUTER_BASE_URL"
    key_variable = "OPENROUTER_API_KEY"
    has_own_sdk = False

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        self.parameters = Parameters({**LEAST_REASONING, **_CACHING.get(model.partition("/")[0], {})})
        # A variant, such as ":free" or ":nitro", is the user's own choice of endpoints.
        self.has_flex = model.startswith(("openai/", "google/")) and ":" not in model
