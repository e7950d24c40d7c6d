"""Model, tokens, cost and errors, which every dialect records in much the same way under different keys."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_gate.model.span import Span
from otel_gate.model.step import Kind, Step
from otel_gate.model.usage import Usage
from otel_gate.model.values import as_amount, as_name

# Where two keys give the same figure, the first wins.
_INPUT = (
    "gen_ai.usage.input_tokens",
    "gen_ai.usage.prompt_tokens",
    "llm.token_count.prompt",
    "ai.usage.inputTokens",
    "ai.usage.promptTokens",
)
_OUTPUT = (
    "gen_ai.usage.output_tokens",
    "gen_ai.usage.completion_tokens",
    "llm.token_count.completion",
    "ai.usage.outputTokens",
    "ai.usage.completionTokens",
)
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.cache_read_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_TOTAL = ("gen_ai.usage.total_tokens", "llm.usage.total_tokens", "llm.token_count.total", "ai.usage.totalTokens")
_COST = ("operation.cost", "gen_ai.usage.cost.amount", "gen_ai.usage.cost", "gen_ai.cost.total_cost", "llm.cost.total")
_MAX_TOKENS = 10**12


class ModelKeys(NamedTuple):
    """Where a dialect names the model and its provider. The first that is not empty wins."""

    model: tuple[str, ...]
    provider: tuple[str, ...]


def metered(span: Span, kind: Kind, keys: ModelKeys, **fields: Any) -> Step:
    """A step with the span's error, model, provider, usage and cost, and these other fields."""
    attributes = span.attributes
    model, provider = _name(attributes, keys.model), _name(attributes, keys.provider)
    return Step(span, kind, error_of(span), model, provider, usage_of(attributes), _cost_of(attributes), **fields)


def usage_of(attributes: Mapping[str, Any]) -> Usage | None:
    given, written = _count(attributes, _INPUT), _count(attributes, _OUTPUT)
    cache_read, cache_write = _count(attributes, _CACHE_READ), _count(attributes, _CACHE_WRITE)
    if cached := cache_read + cache_write:
        # Anthropic-style counts leave cached tokens out of the input; only the arithmetic shows it.
        if cached > given or _count(attributes, _TOTAL) == given + written + cached:
            given += cached
    elif not (given or written):
        return None
    return Usage(given, written, cache_read, cache_write)


def _cost_of(attributes: Mapping[str, Any]) -> float | None:
    """A cost of zero is what instrumentations write when their price lookup misses, so it counts as none."""
    for key in _COST:
        if key in attributes and attributes.get("gen_ai.usage.cost.currency", "USD") == "USD":
            return as_amount(attributes[key]) or None
    return None


def error_of(span: Span) -> str | None:
    """The type of the span's error, "" when it has none named, and None when the span did not fail."""
    named = span.attributes.get("error.type")
    if not (span.failed or named):
        return None
    raised = (event.attributes.get("exception.type") for event in span.events if event.name == "exception")
    return as_name(named or next(raised, ""))


def _name(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    for key in keys:
        if value := attributes.get(key):
            return as_name(value)
    return ""


def _count(attributes: Mapping[str, Any], keys: tuple[str, ...]) -> int:
    for key in keys:
        if key in attributes:
            value = attributes[key]
            count = value if type(value) is int else int(as_amount(value) or 0)
            return count if 0 <= count < _MAX_TOKENS else 0
    return 0
