"""Tells the spans that may be steps from the rest, and notices model calls in a dialect that the gate lacks."""

import re
from collections.abc import Callable, Collection

from otel_gate.dialects import MARKERS

MAX_KEYS = 2_000
MAX_KEY_LENGTH = 200

_MODEL_LIKE = re.compile(
    r"(prompt|completion|input|output)[._]?tokens|token[._]?(count|usage)"
    r"|(llm|gen_ai)\.(model|prompt|completion|input|output|request|response|usage)",
    re.IGNORECASE,
).search


class SpanFilter:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.plain_keys: set[str] = set()  # a span that has only these needs no further look
        self._say = say
        self._has_said = False

    def may_be_step(self, keys: Collection[str]) -> bool:
        if not MARKERS.isdisjoint(keys):
            return True
        for key in keys:
            if len(self.plain_keys) >= MAX_KEYS:
                break
            if key not in self.plain_keys and len(key) <= MAX_KEY_LENGTH:
                self.plain_keys.add(key)
                if not self._has_said and _MODEL_LIKE(key):
                    self._has_said = True
                    self._say(
                        f"spans with the attribute {key!r} look like model calls, but are in no dialect that the gate "
                        "reads, so they pass untagged: use a supported instrumentation, or otel_gate.declare()"
                    )
        return False
