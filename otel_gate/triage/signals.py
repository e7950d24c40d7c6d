"""Signs that an escalated step is a fault. docs/accuracy.md shows what each one earns."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct

from otel_gate.model.step import Call, Turn
from otel_gate.triage import grounding
from otel_gate.triage.history import exchanges, went_wrong


class Facts(Struct, gc=False):
    history: Sequence[Turn]
    text: str  # what the step says, in lower case
    calls: Sequence[Call]  # its calls that may change state
    values: list[str]  # the identifiers, amounts, dates and URLs in either
    ungrounded: list[str]
    fresh_results: list[Turn]  # those that arrived since the model last spoke
    used_tools: bool


class Signal(NamedTuple):
    present: Callable[[Facts], bool]
    odds: float  # what it multiplies the odds of a fault by
    reason: str


_ADMITS = re.compile(r"n't|n\u2019t|\b(?:not?|sorry|unable|error|issue|problem|fail\w*|unfortunately|cannot)\b").search
_GIVES_UP = ("unfortunately", "cannot", "can't", "can\u2019t", "unable to", "not possible", "does not have")
_BEFORE_A_COUNT = ("there are", "there were", "total of", "found", "e have", "w have", "ou have", "contains")
_WHOLE_NUMBER = re.compile(r" \**(\d+)\b(?![.,]\d)").finditer


def ungrounded_identifier(facts: Facts) -> bool:
    return not all(map(grounding.is_amount, facts.ungrounded))


def ungrounded_amount(facts: Facts) -> bool:
    return any(map(grounding.is_amount, facts.ungrounded))


def own_count(facts: Facts) -> bool:
    """Models miscount, so a count that no result states is suspect."""
    numbers = _WHOLE_NUMBER(facts.text) if facts.fresh_results else ()
    if not (counts := [number[1] for number in numbers if facts.text.endswith(_BEFORE_A_COUNT, 0, number.start())]):
        return False
    stated = {word for turn in facts.fresh_results for word in re.findall(r"[\w.]+", turn.text[: grounding.MAX_TEXT])}
    return not stated.issuperset(counts)


def after_error(facts: Facts) -> bool:
    for turn in facts.fresh_results:
        if turn.text == "[]" or went_wrong(turn):
            return not _ADMITS(facts.text)
    return False


def no_tool_used(facts: Facts) -> bool:
    if facts.used_tools or not facts.history or "?" in facts.text[-300:] or "please" in facts.text[-300:]:
        return False
    return not any(turn.role == "tool" or turn.calls for turn in facts.history)


def gives_up(facts: Facts) -> bool:
    return "?" not in facts.text and any(words in facts.text for words in _GIVES_UP)


def repeated_write(facts: Facts) -> bool:
    """The same tool on the same subject, which is taken to be a call's first value."""
    names = {call.name for call in facts.calls}
    earlier = [call for turn in facts.history for call in turn.calls if call.name in names]
    subjects = (grounding.values_of(call.arguments)[:1] for call in earlier[-8:])
    same = any(call.arguments == other.arguments for call in facts.calls[:8] for other in earlier[-8:])
    return same or any(subject and subject[0] in facts.values[:1] for subject in subjects)


def after_failed_write(facts: Facts) -> bool:
    names = {call.name for call in facts.calls}
    return any(result and call.name in names and went_wrong(result) for call, result in exchanges(facts.history)[-32:])


def inferred_subject(facts: Facts) -> bool:
    """The agent worked out which record to change, as the user never named it."""
    said = [turn.text for turn in facts.history if turn.role == "user"]
    return bool(said and facts.values) and not any(facts.values[0] in text for text in said)


def unprompted(facts: Facts) -> bool:
    return bool(facts.fresh_results)


def many_values(facts: Facts) -> bool:
    return len(facts.values) > 4


def talks_and_acts(facts: Facts) -> bool:
    return len(facts.text) > 100


_UNGROUNDED = [
    Signal(ungrounded_identifier, 6, "an identifier, date or URL appears nowhere earlier"),
    Signal(ungrounded_amount, 1.5, "an amount appears nowhere earlier"),
]
OF_ANSWERS = [
    *_UNGROUNDED,
    Signal(own_count, 12, "it gives a count that no result states"),
    Signal(after_error, 8, "it follows a failed or empty result without saying so"),
    Signal(no_tool_used, 3, "no tool was used"),
    Signal(gives_up, 3, "it declines or gives up"),
]
OF_CALLS = [
    *_UNGROUNDED,
    Signal(repeated_write, 2, "it repeats an earlier write"),
    Signal(after_failed_write, 3, "the same tool failed before"),
    Signal(inferred_subject, 1.5, "the user never named its subject"),
    Signal(unprompted, 2, "it acts straight after a result"),
    Signal(many_values, 2.5, "it has many values to get right"),
    Signal(talks_and_acts, 3, "it explains itself at length while acting"),
]
OF_CODE = [
    Signal(ungrounded_identifier, 3, "a URL appears nowhere earlier"),
    Signal(after_error, 3, "it follows a failed or empty result"),
]
