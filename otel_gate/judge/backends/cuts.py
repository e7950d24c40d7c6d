"""Notices a server that drops the start of a long prompt and answers all the same, as Ollama does by default."""

import re

from otel_gate.judge.errors import FormatError

SMALLEST_CONTEXT = 1024

_WORD = re.compile(r"\w{1,12}")


class CutDetector:
    def __init__(self) -> None:
        self._most_read = SMALLEST_CONTEXT - 2
        self._lengths: dict[int, int] = {}  # of the first prompt that gave each round count

    def was_cut(self, prompt: str, tokens_read: int) -> bool:
        """Raises FormatError when only a prompt of another length can tell, as that of a re-ask is."""
        if tokens_read <= self._most_read:  # the server has read that many whole
            return False
        if tokens_read < len(_WORD.findall(prompt)) * 3 / 4:  # a word takes a token or more
            return True
        # A cut prompt fills the context exactly, or but for one token, and contexts come in round sizes.
        if 1 in (tokens_read.bit_count(), (tokens_read + 1).bit_count()):
            if self._lengths.setdefault(tokens_read, len(prompt)) == len(prompt):
                raise FormatError(f"the server read exactly {tokens_read} tokens, so it may have cut the prompt")
            return True
        self._most_read = tokens_read
        return False
