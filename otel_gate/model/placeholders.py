"""Puts a placeholder in each secret's place, and keeps JSON valid."""

import re
from collections.abc import Callable, Iterable

Place = tuple[int, int]  # where a secret starts and ends

UNNUMBERED = "[masked]"
NUMBERED = re.compile(r"\[masked:(\d{1,9})\]")
TAGGED = re.compile(r"\[masked:[\da-f]{1,9}\]")  # or as earlier releases wrote it
MARK = re.compile(r"\[masked:~[a-z]{12}\]")  # see Secret
PLACEHOLDER = re.compile(r"\[masked(?::~?\w{1,12})?\]")  # any of these

_JSON_START = re.compile(r'\s*+(?:\{\s*+"|\[[\s\[]*+(?:["{\]\d-]|true|false|null))')
_JSON_NUMBER = re.compile(r"-?[\d.]+(?:[eE][+-]?\d+)?")
_JSON_KEY = re.compile(r'\w(\\*")\s*:\s*\Z')


def placeholder(number: int) -> str:
    return f"[masked:{number}]"


def replace(text: str, places: Iterable[Place], stand_in: Callable[[str], str]) -> str:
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
        parts += [before, quote, stand_in(secret), quote]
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
