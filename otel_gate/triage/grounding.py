"""The identifiers, amounts, dates and URLs in a text."""

import re
from itertools import filterfalse

MAX_TEXT = 20_000
MAX_VALUES = 64

_PUNCTUATION = "\"'`*_()[]{}<>.,;:!?#$€£%°~+-|\\“”\u2018\u2019"
# Scripts from Thai on put no space around a value, so their letters and marks end one too.
_SEPARATORS = re.compile('["\\]\\[(){}<>|*\u0e00-\u0eff\u2e80-\uffff]').sub
_FULL_WIDTH = re.compile("[\uff0d\uff0e\uff10-\uff19\uff20-\uff3a\uff41-\uff5a]").sub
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


def _narrow(text: str) -> str:
    """Full-width letters and digits as their usual forms."""
    return text if text.isascii() else _FULL_WIDTH(lambda wide: chr(ord(wide[0]) - 0xFEE0), text)
