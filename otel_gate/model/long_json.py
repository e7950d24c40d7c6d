"""Parses megabytes of JSON in pieces. One call to a C parser would hold the GIL, and so the host, throughout."""

import json
import re
from typing import Any

from otel_gate.model.pacing import pause

PIECE = 100_000  # characters, which take under a millisecond
FIRST_MESSAGES, LAST_MESSAGES = 30, 1_100  # more than a transcript keeps of one history
_DEEPEST = 8  # a value nested deeper is parsed whole, since each level costs a piece that is parsed in vain

_decode = json.JSONDecoder().raw_decode
_SPACE = re.compile(r"[ \t\n\r]*").match


def parse_in_pieces(text: str) -> Any:
    """Like `json.loads`, but a very long list of messages loses its middle.

    Holding every message would set off a full garbage collection, which stalls the host for longer still.
    """
    reader = _Reader(text)
    value = reader.value(0)
    if reader.next_mark():
        raise ValueError("text follows the value")
    return value


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._piece, self._piece_at = text[:PIECE], 0

    def next_mark(self) -> str:
        self._at = space.end() if (space := _SPACE(self._text, self._at)) else self._at
        return self._text[self._at : self._at + 1]

    def value(self, depth: int) -> Any:
        pause()
        mark = self.next_mark()
        if depth > _DEEPEST or mark not in ("[", "{", '"'):
            value, self._at = _decode(self._text, self._at)
            return value
        if self._at - self._piece_at > PIECE // 2:
            self._piece, self._piece_at = self._text[self._at : self._at + PIECE], self._at
        try:
            value, end = _decode(self._piece, self._at - self._piece_at)
        except ValueError:  # it goes on past the piece, or one of its parts will raise this again
            self._at += 1
            return self._string() if mark == '"' else self._container(mark == "{", depth + 1)
        self._at = self._piece_at + end
        return value

    def _container(self, is_object: bool, depth: int) -> Any:
        items: list[Any] = []
        while not self._skips("}" if is_object else "]"):
            if items and not self._skips(","):
                raise ValueError("a comma is missing")
            item = self.value(depth)
            if is_object and not (isinstance(item, str) and self._skips(":")):
                raise ValueError("a key is missing")
            items.append((item, self.value(depth)) if is_object else item)
            if len(items) > FIRST_MESSAGES + LAST_MESSAGES and isinstance(items[0], dict) and "role" in items[0]:
                del items[FIRST_MESSAGES]
        return dict(items) if is_object else items

    def _string(self) -> str:
        parts: list[str] = []
        while self._at < len(self._text):
            pause()
            piece = self._text[self._at : self._at + PIECE]
            if self._at + PIECE < len(self._text) and (slash := piece.rfind("\\", -6)) >= 0:  # do not cut an escape
                piece = piece[: slash - (slash - len(piece[:slash].rstrip("\\"))) % 2]
            part, end = _decode(f'"{piece}"')
            if end < len(piece) + 2:  # it ended at a quote of its own
                self._at += end - 1
                return "".join([*parts, part])
            if "\ud800" <= part[-1] < "\udc00" and piece[-1] != part[-1] and len(part) > 1:  # nor a surrogate pair
                piece, part = piece[:-6], part[:-1]
            parts.append(part)
            self._at += len(piece)
        raise ValueError("a string is left open")

    def _skips(self, mark: str) -> bool:
        found = self.next_mark() == mark
        self._at += found
        return found
