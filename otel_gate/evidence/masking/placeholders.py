"""Puts a placeholder in each secret's place, and keeps JSON valid."""

import hashlib
import re
from collections.abc import Iterable

Place = tuple[int, int]  # where a secret starts and ends

_SHORT = 6  # characters: a PIN or a card's security code
_UNICODE_ESCAPE = re.compile(r"\\++u([0-9a-fA-F]{4})")
_LAYOUT = re.compile(r"\\++[nrt]?|[\s-]")
_JSON_START = re.compile(r'\s*+(?:\{\s*+"|\[[\s\[]*+(?:["{\]\d-]|true|false|null))')
_JSON_NUMBER = re.compile(r"-?[\d.]+(?:[eE][+-]?\d+)?")
_JSON_KEY = re.compile(r'\w(\\*")\s*:\s*\Z')


def placeholder(secret: str) -> str:
    """The same for equal secrets, however they are spaced or escaped.

    Every process must agree without sharing a key, so anyone can work out the tag of a guess. It therefore has
    just enough bits to tell two secrets apart: one wrong guess in 256 fits it too, or one in 16 for a short secret.
    """
    plain = _LAYOUT.sub("", _UNICODE_ESCAPE.sub(lambda match: chr(int(match[1], 16)), secret[:4096]))
    digits = 1 if len(plain) < _SHORT else 2
    if plain.isdigit() and len(plain) > 12:
        plain = plain[-4:]  # a receipt shows both ends of a card number, so the tag must say nothing of the middle
    return f"[masked:{hashlib.sha256(plain.encode(errors='replace')).hexdigest()[:digits]}]"


def replace(text: str, places: Iterable[Place]) -> str:
    is_json, in_string = _JSON_START.match(text), False
    parts, done = [], 0
    for start, end in _merged(places):
        before, secret, quote = text[done:start], text[start:end], ""
        if is_json:
            in_string ^= before.replace("\\\\", "").replace('\\"', "").count('"') % 2 == 1
        if _JSON_NUMBER.fullmatch(secret):
            if is_json and not in_string:
                quote = '"'
            elif key := _JSON_KEY.search(before[-40:]):  # JSON inside prose, or inside a string
                quote = key[1]
        parts += [before, quote, placeholder(secret), quote]
        done = end
    return "".join([*parts, text[done:]])


def _merged(places: Iterable[Place]) -> list[Place]:
    merged: list[Place] = []
    for start, end in sorted(places):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
