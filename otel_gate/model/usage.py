"""What a model call used."""

from msgspec import Struct


class Usage(Struct, frozen=True, gc=False):
    """Tokens of one call. `input` includes the cached ones."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
