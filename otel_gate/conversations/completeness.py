"""Whether a model's history is the whole conversation, so that what it lacks was never said."""

import re
from collections.abc import Sequence
from itertools import groupby

from msgspec.structs import replace

from otel_gate.dialects.conversation import conversation_id
from otel_gate.model.recent import Recent
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.values import is_hidden, may_be_cut, truth_of

MAX_CONVERSATIONS = 20_000
MOST_STARTS = 8  # of a conversation's latest replies, as spans may arrive out of order

_PREVIOUS_RESPONSE = ("gen_ai.request.previous_response.id", "gen_ai.request.previous_response_id")
# In a recorded request or response, these fields name messages that the provider holds.
_HELD_BY_PROVIDER = re.compile(
    r'"(?:previous_?(?:response|interaction)_?[iI]d|previousResponseId|cached_?[cC]ontent)": ?"[^"]'
    r'|"conversation": ?(?:\{"id": ?)?"conv_'
).search
_REMOVED = ("redacted", "masked", "scrubbed", "filtered", "truncated")
_MARKS = (
    *(opening + word for opening in ("[", "<", "__") for word in _REMOVED),
    *("truncated" + closing for closing in "]>)"),
    "conversation summary:",
    "continued from a previous conversation",
)
_OPENS_A_SUMMARY = re.compile(r"summary of (?:\w{1,12} ){0,2}conversation(?: \w{1,12}){0,3}:").search


class ReplyCounts:
    """How often models have replied in each trace and conversation. A window or a summary shows fewer replies."""

    def __init__(self) -> None:
        self._counts: Recent[int, tuple[int, tuple[int, ...]]] = Recent(MAX_CONVERSATIONS)

    def add(self, span: Span) -> int:
        """Count this reply, and return how many started before it."""
        most = 0
        for name in {span.trace_id, conversation_id(span)}:
            if name:
                count, starts = self._counts.pop(key := hash((span.service, name)), (0, ()))
                self._counts.put(key, (count + 1, (span.start, *starts[: MOST_STARTS - 1])))
                most = max(most, count - sum([start > span.start for start in starts]))
        return most


def is_whole(history: Sequence[Turn], step: Step, earlier_replies: int) -> bool:
    """False on any sign that a message, or part of one, is missing."""
    if step.stands_in or step.span.dropped or not _has_every_turn(history, earlier_replies):
        return False
    return not (_continues_elsewhere(step.span) or _has_lost_text(history, step.span))


def _has_every_turn(history: Sequence[Turn], earlier_replies: int) -> bool:
    roles = [role for role, _ in groupby(turn.role for turn in history if turn.role != "system")]
    if roles[:1] != ["user"] or roles.count("assistant") < earlier_replies:
        return False
    return sum(len(turn.calls) for turn in history) == sum(turn.role == "tool" for turn in history)


def _continues_elsewhere(span: Span) -> bool:
    attributes = span.attributes
    if truth_of(attributes.get("gen_ai.conversation.compacted")) or any(map(attributes.get, _PREVIOUS_RESPONSE)):
        return True
    return any(_HELD_BY_PROVIDER(value) for value in attributes.values() if type(value) is str)


def _has_lost_text(history: Sequence[Turn], span: Span) -> bool:
    arguments = [call.arguments for turn in history for call in turn.calls]
    if None in arguments or any(turn.has_media or (turn.role == "user" and not turn.text) for turn in history):
        return True
    texts = [turn.text for turn in history] + [each for each in arguments if isinstance(each, str)]
    # Comparing a text with the span's other values is slow, and only the longest can have met their limit.
    alone = replace(span, attributes={})
    if may_be_cut(max(texts, key=len), span) or any(is_hidden(text) or may_be_cut(text, alone) for text in texts):
        return True
    lowered = "\n".join(texts).lower()
    return any(mark in lowered for mark in _MARKS) or bool(_OPENS_A_SUMMARY(lowered))
