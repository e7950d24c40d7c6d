"""Agents whose actions are Python code blocks, such as smolagents' CodeAgent."""

import ast
import re

from otel_gate.conversations.history import short_history
from otel_gate.model.step import Step

MAX_CODE_LENGTH = 10_000

# The closing mark is often the stop sequence, and so is missing.
_BLOCK = re.compile(r"<code>(.*?)(?:</code>|\Z)|```(?:python|py)[ \t]*\n(.*?)(?:\n[ \t]*```|\Z)", re.DOTALL).findall
# An unknown escape or a number that runs into a word makes the compiler print a warning in the host's process.
_ESCAPE = re.compile(r"""(\\[\\'"\n])|\\""").sub
_NUMBER_THEN_KEYWORD = re.compile(r"(?<![\w.])(\d++\.?\d*+)(?=(?:and|else|for|if|in|is|not|or))").sub


def action_of(step: Step) -> str | None:
    """The code that this reply asks to have run. A snippet in an answer to a user is not an action."""
    text = (step.text or "")[: 4 * MAX_CODE_LENGTH]
    if "<code>" not in text and "```py" not in text:
        return None
    if not (text.lstrip().startswith("Thought:") or "<end_code>" in text):
        history = short_history(step) or ()
        if not any("final_answer(" in turn.text for turn in history if turn.role == "system"):
            return None
    return "\n\n".join((tagged or fenced).strip() for tagged, fenced in _BLOCK(text)) or None


def parses(code: str) -> bool | None:
    """None when the code is past what can be checked."""
    if len(code) > MAX_CODE_LENGTH:
        return None
    quiet = _NUMBER_THEN_KEYWORD(r"\1 ", _ESCAPE(lambda escape: escape[1] or "/", code))
    try:
        ast.parse(quiet)
    except SyntaxError as error:
        # Python 3.12 relaxed f-strings, and the agent may run on a later Python than the gate.
        return None if "f-string" in error.msg else False
    except (ValueError, RecursionError, MemoryError):
        return None
    return True
