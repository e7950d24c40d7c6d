"""Which optional parameters a model takes, learned from its server's rejections and not from its name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from otel_gate.judge.errors import JudgeError, Refused, TooLong

Preferred = Mapping[str, Sequence[Any]]  # each parameter's values, best first; None leaves it out

# The words in which servers complain of each. A parameter that is not here is never given up.
_REJECTION_PATTERNS = {
    "output_cap": r"(unsupported|unrecognized|unknown|not support).{0,80}max_completion_tokens",
    "reasoning_effort": r"reasoning|thinking",
    "thinking": r"thinking",
    "effort": r"effort",
    "temperature": r"temperature",
    "top_logprobs": r"logprobs",
    "schema": r"response_format|schema|output_config(?!\.effort)|structured.output",
    "service_tier": r"service.tier",
    "prompt_cache_options": r"prompt_cache_options",
    "cache_mark": r"prompt_cache_breakpoint|cache_control|prompt caching",
}


class Parameters:
    def __init__(self, preferred: Preferred) -> None:
        self._left = {name: list(values) for name, values in preferred.items()}

    @property
    def current(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self._left.items() if values[0] is not None}

    def drop(self, name: str) -> None:
        self._left[name] = [None]

    def give_way(self, sent: Mapping[str, Any], error: JudgeError) -> bool:
        """Take the next value of the parameter that `error` blames first. False when that cannot help."""
        if error.status not in (400, 403, 422) or isinstance(error, TooLong | Refused):
            return False
        complaint = error.detail.partition("<data>")[0]  # words quoted from the state decide nothing
        blamed = [
            (found.start(), name)
            for name in sent.keys() & _REJECTION_PATTERNS.keys()
            if (found := re.search(_REJECTION_PATTERNS[name], complaint, re.IGNORECASE))
        ]
        if not blamed:
            return False
        name = min(blamed)[1]
        left = self._left[name]
        if left[0] == sent[name] and len(left) > 1:  # or a call beside this one has given way already
            del left[0]
        return bool(left[0] != sent[name])
