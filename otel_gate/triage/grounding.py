"""Identifiers, amounts, dates and URLs, and whether the run has seen them before."""

import re
from collections.abc import Iterator, Sequence
from itertools import filterfalse
from typing import Any

from otel_gate.model.step import Turn

MAX_TEXT = 20_000
MAX_VALUES = 64

_PUNCTUATION = "\"'`*_()[]{}<>.,;:!?#$€£%°~+-|\\“”\u2018\u2019"
# Scripts from Thai on put no space around a value, so their letters and marks end one too.
_SEPARATORS = re.compile('["\\]\\[(){}<>|*\u0e00-\u0eff\u2e80-\uffff]').sub
_FULL_WIDTH = re.compile("[\uff0d\uff0e\uff10-\uff19\uff20-\uff3a\uff41-\uff5a]").sub
_NUMBER = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?|-?\d+\.\d+").fullmatch
_MEASURE = re.compile(r"\d[\d.]*-?[a-z][a-z-]*").fullmatch  # "28-inch", "10th"
_TELLING = re.compile(r"[\d@]|://").search


def values_in(text: str) -> list[str]:
    """Words that are too specific to be chance: they have a digit, an @ or a URL, and four characters or more."""
    text = _narrow(text[:MAX_TEXT])
    if not _TELLING(text):
        return []
    values: dict[str, None] = {}
    for word in filterfalse(str.isalpha, _SEPARATORS(" ", text).replace(", ", " ").replace("\\n", " ").split()):
        if len(word := word.strip(_PUNCTUATION)) > 3 and _TELLING(word):
            if _MEASURE(word):
                continue
            values[word] = None
            if len(values) == MAX_VALUES:
                break
    return list(values)


def values_of(arguments: Any) -> list[str]:
    return values_in(" ".join(_leaves(arguments, 8)))


def is_amount(value: str) -> bool:
    return _NUMBER(value) is not None


def plain(value: str) -> str:
    """The form to search for: $1,200.50 in an answer is 1200.5 in a result."""
    if not is_amount(value):
        return value
    value = value.replace(",", "").removeprefix("-")
    return value.rstrip("0").rstrip(".") if "." in value else value


def ungrounded(values: Sequence[str], history: Sequence[Turn]) -> list[str]:
    """The values that neither the user, the instructions nor a tool gave. The model's own words do not count."""
    if not values:
        return []
    # Latest first, which is where most values are found.
    sources = "\n".join([turn.text for turn in reversed(history) if turn.role != "assistant"])
    missing = [
        value for value in values if (form := plain(value)) not in sources and (form == value or value not in sources)
    ]
    lowered = _narrow(sources).lower() if missing else ""
    return [value for value in missing if value.lower() not in lowered]


def _narrow(text: str) -> str:
    """Full-width letters and digits as their usual forms."""
    return text if text.isascii() else _FULL_WIDTH(lambda wide: chr(ord(wide[0]) - 0xFEE0), text)


def _leaves(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in (value.values() if isinstance(value, dict) else value) if depth else ():
            yield from _leaves(item, depth - 1)
    elif value is not None:
        yield str(value)
