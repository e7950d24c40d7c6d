"""Tokens to dollars: by genai-prices' bundled data, else by the user's table."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import asdict

from otel_gate.model.usage import Usage
from otel_gate.settings import Price

# Spans give these as the provider, but they name a framework or a protocol, so the model's maker sets the price.
# Any other provider that genai-prices does not know, such as a local server, has an unknown price.
_NOT_A_HOST = frozenset(
    {"", "openai", "litellm", "strands-agents", "langchain", "langgraph", "crewai", "autogen", "gcp.vertex.agent"}
) | {"microsoft.agent_framework"}
# The GenAI conventions', the AI SDK's and LiteLLM's names for providers, where genai-prices has another.
_PROVIDER_IDS = {"gcp": "google", "vertex_ai": "google", "vertexai": "google", "x_ai": "x-ai", "az": "azure"}
_PROVIDER_IDS |= {"azure_ai": "azure", "togetherai": "together", "fireworks_ai": "fireworks"}
# Prices change by date and time of day, but only on the quarter hour.
_PERIOD_SECONDS = 900
_LATEST_SECONDS = 4_102_444_800  # for spans with no time: the newest price, without reading a clock


class _Tier(NamedTuple):
    """USD per million tokens for a request with more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    request: float = 0


class Prices:
    def __init__(self, table: Mapping[str, Price]) -> None:
        self._table = {model.lower(): (_tier(-1, **asdict(price)),) for model, price in table.items()}

    def cost(self, usage: Usage, model: str, provider: str = "", at: float = 0) -> float | None:
        """USD for a call made `at` (Unix seconds), or None when the price is unknown."""
        moment = at if 0 < at < _LATEST_SECONDS else _LATEST_SECONDS
        tiers = _published(model, provider, int(moment // _PERIOD_SECONDS)) or self._own(model, provider)
        for above, fresh, output, cache_read, cache_write, request in tiers:
            if usage.input > above:
                uncached = usage.input - usage.cache_read - usage.cache_write
                cached = usage.cache_read * cache_read + usage.cache_write * cache_write
                return (uncached * fresh + cached + usage.output * output) / 1e6 + request
        return None

    def _own(self, model: str, provider: str) -> tuple[_Tier, ...]:
        model = model.lower()
        names = (f"{provider.lower()}:{model}", model, model.partition(":")[2])
        return next((self._table[name] for name in names if name in self._table), ())


def _tier(above: int, **rates: float | None) -> _Tier:
    fresh = rates["input"] or 0
    cache_read, cache_write = (fresh if rates[name] is None else rates[name] for name in ("cache_read", "cache_write"))
    per_thousand_requests = rates.get("request") or 0
    return _Tier(above, fresh, rates["output"] or 0, cache_read or 0, cache_write or 0, per_thousand_requests / 1000)


@lru_cache(maxsize=1024)
def _published(model: str, provider: str, period: int) -> tuple[_Tier, ...]:
    """A model's tiers, highest first. `calc_price` takes about 80 µs, so it finds the rates and we multiply."""
    price = _find(model[:200], provider[:200].lower(), datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC))
    if price is None:
        return ()
    rates = {name: getattr(price, f"{name}_mtok") for name in ("input", "output", "cache_read", "cache_write")}
    rates["request"] = price.requests_kcount
    if all(rate is None for rate in rates.values()) and any(vars(price).values()):
        return ()  # billed by the second or the page, which token counts cannot give
    starts = {-1, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))}
    return tuple(
        _tier(start, **{name: _rate_above(start, rate) for name, rate in rates.items()})
        for start in sorted(starts, reverse=True)
    )


def _rate_above(start: int, rate: Any) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)
    return None if rate is None else float(rate)


def _find(model: str, provider: str, moment: datetime) -> Any:
    import genai_prices

    family = provider.partition(".")[0]  # "openai.chat", "aws.bedrock"
    candidates: list[tuple[str, str | None]] = [(model, provider), (model, _PROVIDER_IDS.get(family, family))]
    if provider in _NOT_A_HOST or family in _NOT_A_HOST:
        prefixed = [model.split(separator, 1) for separator in ":/" if separator in model]
        candidates += [(name, host) for host, name in prefixed] or [(model, None)]
        candidates.append((model.removeprefix("models/"), None))
        if provider == "strands-agents":  # whose default host is Bedrock
            candidates.append((model, "aws"))
    elif "/" in model:  # LiteLLM's "anthropic/claude-...", Gemini's "models/gemini-..."
        candidates += [(model.partition("/")[2], host) for _, host in candidates]
    for name, host in candidates:
        if host != "":
            try:
                usage = genai_prices.Usage(input_tokens=0, output_tokens=0)
                return genai_prices.calc_price(
                    usage, name, provider_id=host, genai_request_timestamp=moment
                ).model_price
            except (LookupError, ValueError):
                continue
    return None
