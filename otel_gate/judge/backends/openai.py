"""OpenAI's chat models, with reasoning off where the model allows it."""

from typing import ClassVar

from otel_gate.judge.backends.compatible import OpenAIChat
from otel_gate.judge.backends.openai_sdk import AtOpenAI
from otel_gate.judge.backends.parameters import Preferred

# Left to themselves, newer models write the whole prompt to the cache, at more than the price of input.
EXPLICIT_CACHE: Preferred = {
    "prompt_cache_options": [{"mode": "explicit"}, None],
    "cache_mark": [{"prompt_cache_breakpoint": {"mode": "explicit"}}, None],
}
LEAST_REASONING: Preferred = {**OpenAIChat.preferred, "reasoning_effort": ["none", "low", None]}
OPENAI_MODELS: Preferred = {
    **LEAST_REASONING,
    **EXPLICIT_CACHE,
    "output_cap": ["max_completion_tokens", "max_tokens"],
    "top_logprobs": [5, None],  # the reference allows 20, but current models and Azure reject more than 5
    "service_tier": ["default", None],  # a project's own default may be priority, at twice the price
}


class OpenAI(AtOpenAI, OpenAIChat):
    has_flex = True
    preferred: ClassVar[Preferred] = {**OPENAI_MODELS, "store": [False]}
