"""Finds card numbers and IBANs, which carry their own check digits."""

import re
import string
from collections.abc import Iterator

from otel_gate.evidence.masking.lists import LISTS, words
from otel_gate.model.placeholders import Place

# With every digit as 0 and every capital as A, a candidate starts with a literal, which is far quicker to find.
_SHAPES = bytes.maketrans((string.digits + string.ascii_uppercase).encode(), b"0" * 10 + b"A" * 26)
_CARD_SHAPE = re.compile(rb"0000[ -]?0000+")
_IBAN_SHAPE = re.compile(rb"00(?<=AA00) ?[A0]{4} ?[A0]{4}")

_ALONE = r"(?:(?<![A-Za-z\d_-])(?<!\d\.)|(?<=\\[nrt]))"
_CARD = re.compile(
    rf"{_ALONE}(?:\d{{13,19}}|\d{{4}}([ -])(?:\d{{4}}\1\d{{4}}\1\d{{4}}|\d{{6}}\1\d{{4,5}}))(?!\w|[.-]\d)", re.ASCII
)
_ISSUED = re.compile("|".join(LISTS["cards"].values()))
_CARD_WORDS, _ID_WORDS, _FILLERS = words("card"), words("not_card"), words("between_label_and_number")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_IBANS = {
    country: re.compile(rf"{_ALONE}[A-Z]{{2}}\d\d(?: ?[A-Z\d]){{{int(length) - 4}}}(?!\w)", re.ASCII)
    for length, countries in LISTS["ibans"].items()
    for country in countries.split()
}


def find(text: str, window: str, offset: int) -> Iterator[Place]:
    """Those that start in `window`, which is the part of the text at `offset`."""
    shape = window.encode("ascii", "replace").translate(_SHAPES)
    for candidate in _CARD_SHAPE.finditer(shape):
        start = offset + candidate.start()
        if (card := _CARD.match(text, start)) and is_card(card[0], text[max(0, start - 40) : start]):
            yield card.span()
    for candidate in _IBAN_SHAPE.finditer(shape):
        start = offset + candidate.start() - 2
        pattern = _IBANS.get(text[start : start + 2])
        if pattern and (iban := pattern.match(text, start)) and _passes_mod_97(iban[0].replace(" ", "")):
            yield iban.span()


def is_card(number: str, before: str) -> bool:
    """One number in ten passes the Luhn check, so its label or its issuer must agree too."""
    if not _CARD.fullmatch(number) or not _passes_luhn(digits := number.replace(" ", "").replace("-", "")):
        return False
    said = [word.lower() for word in _WORD.findall(before) if word.lower() not in _FILLERS]
    if not _CARD_WORDS.isdisjoint(said[-3:]):
        return digits[0] in "23456"
    is_id = digits == number and not _ID_WORDS.isdisjoint(said[-1:])
    return not is_id and bool(_ISSUED.fullmatch(digits))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _passes_mod_97(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1
