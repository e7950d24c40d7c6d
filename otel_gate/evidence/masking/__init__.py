"""Masks secrets in text that is about to be stored or sent to a judge.

`search` finds where they are: values beside a sensitive name (`names`, `values`, `tables`), keys of a known format, and
card and account numbers (`numbers`). `placeholders` replaces them. `secrets.toml` lists what is looked for.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from otel_gate.evidence.masking.placeholders import placeholder, replace
from otel_gate.evidence.masking.search import find_secrets, is_secret_under
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings, load_function


def masker(settings: Settings) -> Callable[[str], str]:
    """The built-in masks, unless switched off, then the user's patterns, then the user's function."""
    stages: list[Callable[[str], str]] = [lambda text: replace(text, find_secrets(text))] if settings.mask else []
    for pattern in settings.mask_patterns:
        try:
            stages.append(partial(_mask_matches, re.compile(pattern)))
        except re.error as error:
            raise SettingsError(f"mask_patterns: {pattern!r}: {error}") from error
    if settings.mask_function is not None:
        stages.append(load_function(settings.mask_function, "mask_function"))

    def mask(text: str) -> str:
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # half a surrogate pair cannot be stored
        for stage in stages:
            text = stage(text)
        return text

    return mask


def named_masker(settings: Settings) -> Callable[[str, Any], Any]:
    """Masks a value that has a name, such as an attribute: text, a number, or sequences and mappings of them."""
    mask = masker(settings)

    def mask_named(name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: mask_named(str(key), item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            items = tuple(mask_named(name, item) for item in value)
            # An attribute's array holds one type, and a masked number is text.
            was_numbers = all(type(item) is int for item in value)
            return tuple(map(str, items)) if was_numbers and items != tuple(value) else items
        if settings.mask and type(value) in (str, int) and is_secret_under(name, value):
            return placeholder(str(value))
        return mask(value) if isinstance(value, str) else value

    return mask_named


def _mask_matches(pattern: re.Pattern[str], text: str) -> str:
    return replace(text, [match.span() for match in pattern.finditer(text) if match[0]])
