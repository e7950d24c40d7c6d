"""Replies that went wrong in their form: a tool call written as text, a loop of words, or only reasoning."""

import re
from collections.abc import Iterator

from otel_gate.conversations.history import short_history
from otel_gate.model.step import Step
from otel_gate.triage.language.wording import ends_of, is_about_words

# What models' chat templates and ReAct prompts put around a call.
_MARKUP: tuple[str, ...] = (
    "<tool_call>",
    "<function=",
    "<function_call",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
)
_MARKUP += ("<|tool_call", "tool\u2581call", "<tool_use>", "to=functions.", "```tool_code", "Action Input:")
_SIGNS_OF_A_CALL = ("{", "<", "=", '("', "('", "[TOOL", "Action Input:")
_MADE_UP_RESULT = ("Action Input:", "\nObservation:", "Final Answer:")
_JSON_KEYS = ('"arguments"', '"action"', '"parameters"')
_ARGUMENTS = re.compile(
    r"""["'>\s]{0,9}(?:\(\s*(?:\w+\s*=|["'{])|,\s*["'](?:arg|param|input|action_input)|[{<])"""
).match
_LONGEST_LEAD_IN = 300
_REASONING_TAGS = ("think", "thinking", "reasoning")

_PIECE = 12  # characters
_WINDOWS = (250, 800, 4000)  # the ends that are looked at, for short and for long loops
_FEWEST_REPEATS = 6


def writes_a_call(step: Step) -> bool:
    """Whether the reply spells out a call that its framework will not run."""
    text = ends_of(step.text or "")
    if step.wants_json or step.stands_in or not any(map(text.__contains__, _SIGNS_OF_A_CALL)):
        return False
    if all(map(text.__contains__, _MADE_UP_RESULT)):
        return True
    markup = _markup_in(text, step)
    start = min([*map(text.find, markup), *_calls_by_name(text, step)], default=None)
    if start is None or is_about_words(text[max(0, start - _LONGEST_LEAD_IN) : start]):
        return False
    return not _was_asked_for([sign for sign in markup or _JSON_KEYS if sign in text], step)


def repeats_itself(text: str) -> bool:
    """Whether the text ends in one passage, over and over."""
    if len(text) < _WINDOWS[0]:
        return False
    ending = text[-_WINDOWS[-1] :].rstrip()
    if ending.endswith(("```", "|", "}", "]")) and ending.count(ending[-3:]) < 3:
        return False  # code or data that was closed properly
    if ending.count(ending[-3 * _PIECE : -2 * _PIECE]) < _FEWEST_REPEATS:
        return False
    return any(_distinct_share(ending[-window:]) < 1 / (_FEWEST_REPEATS - 1) for window in _WINDOWS)


def only_reasons(text: str) -> bool:
    if "<" not in text[:20]:
        return False
    tag = next((tag for tag in _REASONING_TAGS if text[:40].lstrip().startswith(f"<{tag}>")), None)
    return tag is not None and (f"</{tag}>" not in text or text[-40:].rstrip().endswith(f"</{tag}>"))


def _markup_in(text: str, step: Step) -> list[str]:
    """A ReAct agent that is offered no tools makes all its calls as text."""
    found = [mark for mark in _MARKUP if mark in text and f"`{mark}`" not in text]
    return [] if "Action Input:" in found and not step.tools else found


def _was_asked_for(signs: list[str], step: Step) -> bool:
    """Some agents ask for calls as text, and some users ask what one looks like."""
    given = [turn.text for turn in short_history(step) or () if turn.role in ("system", "user")] if signs else []
    return any(sign in text for sign in signs for text in given)


def _calls_by_name(text: str, step: Step) -> Iterator[int]:
    """Where, near the start, an offered tool's name has arguments."""
    for name in tools.tools if (tools := step.tools) else ():
        at = text.find(name, 0, _LONGEST_LEAD_IN + len(name))
        if at < 0 or text.endswith("`", 0, at):
            continue
        if _ARGUMENTS(text, at + len(name)) or (text.endswith('"name": "', 0, at) and '"arguments"' in text):
            yield at


def _distinct_share(text: str) -> float:
    return len({text[at : at + _PIECE] for at in range(len(text) - _PIECE)}) / max(1, len(text))
