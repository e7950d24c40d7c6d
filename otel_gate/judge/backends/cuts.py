"""Notices a server that drops the start of a long prompt and answers all the same, as Ollama does by default."""

import re

SMALLEST_CONTEXT = 1024

_WORD = re.compile(r"\w{1,12}")


class CutDetector:
    def __init__(self) -> None:
        self._most_read = SMALLEST_CONTEXT - 2

    def was_cut(self, prompt: str, tokens_read: int) -> bool:
        if tokens_read <= self._most_read:  # the server has read that many whole
            return False
        words = len(_WORD.findall(prompt))
        too_few = tokens_read < words * 3 / 4  # a word takes a token or more
        # A cut prompt fills the context exactly, or but for one token, and contexts come in round sizes.
        fills_a_context = tokens_read.bit_count() == 1 or (tokens_read + 1).bit_count() == 1
        if too_few or fills_a_context:
            return True
        self._most_read = tokens_read
        return False
