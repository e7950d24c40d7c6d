"""A reply of OpenAI's chat API, with the additions that other servers make to it."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_gate.judge.backends.chat import Completion
from otel_gate.judge.backends.native import TokenCount
from otel_gate.judge.backends.openai_sdk import InputDetails, usage_of
from otel_gate.judge.emulation.label_reader import Token


class _Failure(Struct):
    """OpenRouter answers 200 before the model has run, so a later error comes in the body."""

    code: int | str | None = None
    message: Any = None

    @property
    def status(self) -> int:
        return self.code if isinstance(self.code, int) and self.code >= 400 else 502


class _Part(Struct):
    type: str = ""
    text: str = ""


class _ChatMessage(Struct):
    content: str | list[_Part] | None = None  # Mistral's thinking models write parts
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _Logprobs(Struct):
    content: list[Token] | None = None


class _ChatChoice(Struct):
    message: _ChatMessage | None = None
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None
    error: _Failure | None = None


class _OutputDetails(Struct):
    reasoning_tokens: TokenCount | None = None


class _CostDetails(Struct):
    upstream_inference_cost: Any = None


class _ChatUsage(Struct):
    prompt_tokens: TokenCount | None = None
    completion_tokens: TokenCount | None = None
    total_tokens: TokenCount | None = None
    prompt_tokens_details: InputDetails | None = None
    completion_tokens_details: _OutputDetails | None = None
    cost: Any = None  # OpenRouter's charge. With the user's own provider key, that provider charges too.
    is_byok: bool | None = None
    cost_details: _CostDetails | None = None
    extra_properties: Any = None

    @property
    def reasoning(self) -> int:
        return (self.completion_tokens_details or _OutputDetails()).reasoning_tokens or 0

    @property
    def output(self) -> int | None:
        """OpenAI counts reasoning within the completion, xAI beside it, and Gemini only in the total."""
        if self.completion_tokens is None:
            return None
        beside = self.reasoning if self.reasoning > self.completion_tokens else 0
        return max(self.completion_tokens + beside, (self.total_tokens or 0) - (self.prompt_tokens or 0))

    @property
    def charged(self) -> float:
        upstream = self.cost_details.upstream_inference_cost if self.is_byok and self.cost_details else None
        return _usd(self.cost) + _usd(upstream)


class _Timings(Struct):
    """llama.cpp's account of its own work."""

    prompt_ms: float = 0
    predicted_ms: float = 0


class ChatReply(Struct):
    choices: list[_ChatChoice] = []
    model: str | None = None
    usage: _ChatUsage | None = None
    service_tier: Any = None
    timings: _Timings | None = None
    error: _Failure | None = None

    @property
    def failure(self) -> _Failure | None:
        return self.choices[0].error if self.choices else self.error

    def completion(self, headers: Mapping[str, str]) -> Completion:
        choice = self.choices[0] if self.choices else _ChatChoice()
        message, usage, timings = (
            choice.message or _ChatMessage(),
            self.usage or _ChatUsage(),
            self.timings or _Timings(),
        )
        parts = message.content if isinstance(message.content, list) else [_Part("text", message.content or "")]
        thoughts = (message.reasoning, message.reasoning_content, usage.reasoning, *(p.type != "text" for p in parts))
        return Completion(
            "".join(part.text for part in parts if part.type == "text"),
            self.model,
            usage_of(usage.prompt_tokens, usage.output, usage.prompt_tokens_details),
            refused=bool(message.refusal) or choice.finish_reason == "content_filter",
            cut_off=choice.finish_reason == "length",
            thought=any(thoughts) or usage.output != usage.completion_tokens,
            tokens=(choice.logprobs and choice.logprobs.content) or (),
            working_seconds=(timings.prompt_ms + timings.predicted_ms) / 1000,
            # LiteLLM writes zero for a price that it does not know.
            cost=_usd(headers.get("x-litellm-response-cost")) or usage.charged or None,
            tier=self._tier(usage, headers),
        )

    def _tier(self, usage: _ChatUsage, headers: Mapping[str, str]) -> str | None:
        match usage.extra_properties:
            case {"google": {"traffic_type": str(traffic)}}:  # Vertex
                return "flex" if traffic == "ON_DEMAND_FLEX" else "standard"
        stated = self.service_tier or headers.get("x-gemini-service-tier")
        return stated.lower() if isinstance(stated, str) else None


def _usd(stated: Any) -> float:
    try:
        amount: float = msgspec.convert(stated, Annotated[float, Meta(ge=0, le=1e6)], strict=False)
    except msgspec.ValidationError:
        return 0.0
    return amount
