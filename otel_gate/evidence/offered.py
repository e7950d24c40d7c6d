"""The names of the tools that a model was offered. Without them, a judge cannot tell what the agent could have done.

They are stored as one more line of the instructions, so that many conversations share one copy.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from otel_gate.model.conversation import Line
from otel_gate.model.values import as_text

TOOLS = "tools"  # that line's `tool`
MOST_TOOLS = 100  # a longer list costs more than most conversations, and part of one would mislead

_NAME = re.compile(r"([\w/:.-]+(?:\.|__))?([\w/:-]+)").fullmatch


def names_tools(line: Line) -> bool:
    return line.role == "instructions" and line.tool == TOOLS


@lru_cache(maxsize=64)
def listed(names: tuple[str, ...], is_complete: bool) -> str:
    """Such as "get_time, mail.{read, send}"."""
    groups: dict[str, list[str]] = {}
    for name in names:
        plain = _NAME(name[:100])
        prefix, rest = plain.groups("") if plain else ("", as_text([name[:100]])[1:-1])
        groups.setdefault(prefix, []).append(rest)
    parts = [
        f"{prefix}{{{', '.join(rest)}}}" if prefix and rest[1:] else prefix + ", ".join(rest)
        for prefix, rest in groups.items()
    ]
    return ", ".join(parts) + " and others" * (not is_complete)


def restated(lines: Sequence[Line]) -> set[int]:
    """A thread gives instructions and tools again when either changes. These are the places of what did not."""
    places, in_force = set[int](), dict[bool, list[str]]()
    for (role, is_tools), group in groupby(enumerate(lines), key=lambda each: (each[1].role, names_tools(each[1]))):
        if role == "instructions":
            run = dict(group)
            digests = [line.digest for line in run.values()]
            places.update(run if digests == in_force.get(is_tools) else ())
            in_force[is_tools] = digests
    return places
