"""Matching a pattern against one step of a model. RE2 takes time in proportion to the text, whatever the pattern."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from otel_gate.model.pattern import Pattern

LONGEST_EXPRESSION = 500  # characters
_MOST_INSTRUCTIONS = 5_000  # of the compiled program, which bounds the work for each byte
_MOST_MEMORY = 2**21


class Matcher:
    """Texts are UTF-8, which is what RE2 reads."""

    def __init__(self, pattern: Pattern) -> None:
        """Raises ValueError, with what to change."""
        if not (pattern.call or pattern.says or (pattern.no_call and pattern.after)):
            raise ValueError("it would match nearly every step; give call or says, or no_call with after")
        if pattern.call and pattern.no_call:
            raise ValueError("call and no_call cannot both hold")
        self.pattern = pattern
        parts = {name: _compiled(name, source) for name, source in pattern.expressions.items()}
        self._call, self._says = parts.get("call"), parts.get("says")
        self._after, self._not_after = parts.get("after"), parts.get("not_after")

    def matches(self, calls: Sequence[bytes], text: bytes, earlier: Callable[[], bytes]) -> bool:
        """`calls` are from `call_line` and `earlier` from `message_line`. Few steps need the earlier messages."""
        if (self.pattern.no_call and calls) or (self._call and not any(map(self._call.search, calls))):
            return False
        if self._says and not self._says.search(text):
            return False
        if self._after and not self._after.search(earlier()):
            return False
        return not (self._not_after and self._not_after.search(earlier()))


def call_line(tool: str, arguments: str) -> bytes:
    """`arguments` are JSON with sorted keys and no spaces."""
    return f"{tool} {arguments}".encode(errors="replace")


def message_line(role: str, text: str) -> bytes:
    """`role` is system, user, assistant, call or tool. A message is one line, so its text cannot pass for another."""
    return f"{role}: {text}".encode(errors="replace").replace(b"\n", b" ") + b"\n"


@lru_cache(maxsize=1024)
def _compiled(name: str, source: str) -> Any:
    import re2

    if len(source) > LONGEST_EXPRESSION:
        raise ValueError(f"{name} is longer than {LONGEST_EXPRESSION} characters")
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MOST_MEMORY, False, True
    try:
        compiled = re2.compile(b"(?m)" + source.encode(errors="replace"), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "")
        raise ValueError(f"{name} is not an RE2 expression ({cause}); it has no lookaround or backreferences") from None
    if compiled.programsize > _MOST_INSTRUCTIONS:
        raise ValueError(f"{name} is too complex; use smaller repeat counts")
    return compiled
