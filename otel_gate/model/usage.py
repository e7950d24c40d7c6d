"""What a model call used."""

from typing import Any

from msgspec import Struct


class Usage(Struct, frozen=True, gc=False):
    """Tokens of one call. `input` includes the cached ones, and `output` those spent on thinking."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    # What has a rate of its own, by genai-prices' names for its units: ("output_image_tokens", 1120).
    items: tuple[tuple[str, int], ...] = ()
    tier: str = ""  # such as flex, priority or batch; "" for the standard one
    reported: Any = None  # the provider's own usage object, which may list more items
