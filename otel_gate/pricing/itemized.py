"""The items on a call's bill, in genai-prices' units."""

import re
from typing import Any

from otel_gate.model.usage import Usage

# A field that marks each provider's usage object, and the extractor in genai-prices that reads it.
_EXTRACTORS = {
    "promptTokensDetails": ("google", "default", "usageMetadata"),
    "candidatesTokensDetails": ("google", "default", "usageMetadata"),
    "prompt_token_count": ("google", "default", "usageMetadata"),
    "cacheDetails": ("aws", "default", "usage"),
    "server_tool_use": ("anthropic", "default", "usage"),
}
# Text and thinking cost what any other input or output does.
_PLAIN = re.compile(r"text|reasoning|tool|5m|^(input|output|cache_read|cache_write)_tokens$").search


def items_of(usage: Usage) -> dict[str, int]:
    """What may have a rate of its own; empty for most calls."""
    items = dict(usage.items)
    if usage.reported and (marker := next(filter(usage.reported.get, _EXTRACTORS), None)):
        items |= {
            unit: count for unit, count in _extracted(usage.reported, marker).items() if count and not _PLAIN(unit)
        }
    return items


def _extracted(reported: dict[str, Any], marker: str) -> dict[str, int]:
    import genai_prices

    provider, flavor, root = _EXTRACTORS[marker]
    response = {root: _in_camel_case(reported) if provider == "google" else reported}
    try:
        return dict(vars(genai_prices.extract_usage(response, provider_id=provider, api_flavor=flavor).usage))
    except (ValueError, AttributeError):
        return {}


def _in_camel_case(value: Any) -> Any:
    """Google's Python client renames the fields of its own API."""
    if isinstance(value, list):
        return list(map(_in_camel_case, value))
    if isinstance(value, dict):
        return {
            re.sub("_(.)", lambda at: at[1].upper(), key): _in_camel_case(each) for key, each in value.items() if each
        }
    return value
