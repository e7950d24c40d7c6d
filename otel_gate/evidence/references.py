"""Writing each passage once: what comes again is replaced by a reference that says where to read it."""

import re
from typing import Any

from otel_gate.model.values import as_text

# In characters. A reader has to look a reference up, so short repeats stay as they are.
SHORTEST_VALUE = 100
SHORTEST_PASSAGE = 200  # by o200k_base, a reference to a shorter one saves next to nothing
_QUOTED = (20, 40)  # of each end of a passage; the longer where the shorter could mean two places

_BETWEEN = " … "
_WORD = re.compile(r"\w+")
_PLAIN_KEY = re.compile(r"[\w-]{1,40}")  # any other could pass for part of the reference


class References:
    """Is given the values of one call in reading order. They must hold neither ⟦ nor ⟧."""

    def __init__(self) -> None:
        self.saved = 0  # characters
        self._values: dict[tuple[bool, str], str] = {}  # where each was first
        self._passages: dict[int, tuple[str, str, int]] = {}  # by the hash of its start: the place, its text, an offset

    def shortened(self, value: Any, place: str) -> Any:
        """`place` is how a later reference will name this value. With none, nothing will refer to it."""
        if not isinstance(value, str | dict | list) or len(text := as_text(value)) < SHORTEST_VALUE:
            return value
        key = isinstance(value, str), text
        if source := self._values.get(key):
            return self._reference(source, len(text))
        if place:
            self._values[key] = place
        if isinstance(value, list):
            return [self.shortened(item, place and f"{place}[{index}]") for index, item in enumerate(value)]
        if isinstance(value, dict):
            return {
                name: self.shortened(item, f"{place}.{name}" if place and _PLAIN_KEY.fullmatch(name) else "")
                for name, item in value.items()
            }
        shown = self._without_known_passages(text)
        for word in _WORD.finditer(shown, 0, len(shown) - SHORTEST_PASSAGE + 1) if place else ():
            start = word.start()
            self._passages.setdefault(hash(shown[start : start + SHORTEST_PASSAGE]), (place, shown, start))
        return shown

    def _without_known_passages(self, text: str) -> str:
        parts, written, searched = [], 0, 0
        for word in _WORD.finditer(text, 0, len(text) - SHORTEST_PASSAGE + 1):
            start = word.start()
            if start < searched or not (known := self._passages.get(hash(text[start : start + SHORTEST_PASSAGE]))):
                continue
            place, source, offset = known
            searched = start + _common_length(text, start, source, offset)
            passage = _whole_words(text, start, searched)
            if ends := _ends(passage, source, offset):
                parts += [text[written:start], self._reference(f"{place}: {ends}", len(passage))]
                written = start + len(passage)
        return "".join([*parts, text[written:]])

    def _reference(self, to: str, length: int) -> str:
        reference = f"⟦same as {to}⟧"
        self.saved += length - len(reference)
        return reference


def _common_length(text: str, start: int, source: str, offset: int) -> int:
    length = 0
    for stride in (64, 8, 1):
        while (
            start + length + stride <= len(text)
            and text[start + length : start + length + stride] == source[offset + length : offset + length + stride]
        ):
            length += stride
    return length


def _whole_words(text: str, start: int, end: int) -> str:
    """Half of a number or a name must not be left to stand alone."""
    if end < len(text) and not text[end].isspace():
        end = max(text.rfind(mark, start, end) + 1 for mark in " \n\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH COMMA}")
    return text[start:end].rstrip()


def _ends(passage: str, source: str, offset: int) -> str:
    """The first and last words, if a reader who looks for them in the source finds just this passage."""
    for length in _QUOTED if len(passage) >= SHORTEST_PASSAGE - _QUOTED[0] else ():
        first = passage[: max(length, passage.find(" ", length, length + 10))].rstrip()
        last = passage[passage.rfind(" ", -length - 10, -length) + 1 or -length :].lstrip()
        is_plain = "…" not in first + last
        if is_plain and source.find(first) == offset and passage.find(last) == len(passage) - len(last):
            return first + _BETWEEN + last
    return ""
