"""Models that think before they answer: the output tokens that they get for it, and reading past it."""

import re

FIRST_THINKING_TOKENS = 2048
MOST_THINKING_TOKENS = 16384

_OPENS = re.compile(r"\s*(<(think|thinking|thought)>|\[THINK\])")
CLOSES = re.compile(r"</(?:think|thinking|thought)>|\[/THINK\]")


class ThinkingAllowance:
    """Output tokens beyond those of the answer itself."""

    def __init__(self, tokens: int) -> None:
        self.tokens = tokens
        self._needed = False

    def expect_thinking(self) -> None:
        self.tokens = max(self.tokens, FIRST_THINKING_TOKENS)

    def answered(self, thought: bool, told_not_to: bool) -> None:
        """They are reserved from the budget, so a model that has obeyed the switch gets none."""
        self._needed |= thought
        if told_not_to and not self._needed:
            self.tokens = 0

    def ran_out(self, given: int) -> None:
        self._needed = True
        self.tokens = max(self.tokens, FIRST_THINKING_TOKENS, min(2 * given, MOST_THINKING_TOKENS))


def after_thinking(text: str) -> str:
    """A chat template may open the block itself, and a block that never closes holds no answer."""
    answer: str = CLOSES.split(text)[-1]
    return "" if _OPENS.match(answer) else answer
