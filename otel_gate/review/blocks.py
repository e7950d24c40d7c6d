"""A message in parts, so that code keeps its lines whether it is in a fence or in a JSON string."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec

_MOST_BRACKETS = 2_000  # indenting deep JSON takes room that grows with the square of its depth
_FENCE = re.compile(r" {0,8}(`{3,})([^`]*)").fullmatch
_STRING = re.compile(r'(?:"((?:[^"\\]|\\.)*+)": )?("(?:[^"\\]|\\.)*+"),?').fullmatch  # a line of indented JSON


class Block(NamedTuple):
    text: str
    is_code: bool = True
    name: str = ""  # a fence's language, or a string's key


def of_prose(text: str) -> list[Block]:
    if (formatted := _indented(text)) is not None:
        return _of_json(formatted)
    blocks, lines, fence, language = [], list[str](), "", ""
    for line in text.split("\n"):
        found = _FENCE(line.rstrip())
        if found and (not fence or (found[1].startswith(fence) and not found[2])):
            blocks.append(Block("\n".join(lines).strip("\n"), bool(fence), language))
            lines, fence, language = [], "" if fence else found[1], found[2].strip()
        else:
            lines.append(line)
    blocks.append(Block("\n".join(lines).strip("\n"), bool(fence), language))
    return [each for each in blocks if each.text] or [Block(text, False)]


def of_data(text: str) -> list[Block]:
    """For a call or a result."""
    formatted = _indented(text)
    return [Block(text)] if formatted is None else _of_json(formatted)


def _indented(text: str) -> str | None:
    if text[:1] in ("{", "[") and text.count("{") + text.count("[") <= _MOST_BRACKETS:
        with suppress(ValueError, RecursionError):
            return msgspec.json.format(text, indent=2)
    return None


def _of_json(formatted: str) -> list[Block]:
    """A string of several lines follows the rest, as a block of its own."""
    lines, blocks = formatted.split("\n"), list[Block]()
    for place, line in enumerate(lines):
        found = _STRING(line.strip()) if "\\n" in line else None
        if found and "\n" in (value := json.loads(found[2], strict=False)).strip():
            blocks.append(Block(value, name=found[1] or f"text {len(blocks) + 1}"))
            lines[place] = line.replace(found[2], f"({blocks[-1].name}, below)")
    is_only_key = len(blocks) == 1 and len(lines) == 3
    return blocks if is_only_key else [Block("\n".join(lines)), *blocks]
