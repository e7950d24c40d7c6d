"""A conversation as a reviewer sees it: a row of the list, a chat, and the steps that need a look."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from otel_gate.evidence.reading import messages_by_thread, messages_of, shortened, start_of
from otel_gate.model.batch import Message
from otel_gate.model.conversation import Conversation, StoredStep, Texts
from otel_gate.store.search import Filter
from otel_gate.store.summary import Summary, outcome_of

_TITLE, _EXCERPT = 140, 180  # characters
_MOST_BRACKETS = 2_000  # indenting deep JSON takes room that grows with the square of its depth


class ChatTurn(NamedTuple):
    messages: list[Message]
    step: StoredStep | None
    is_ok: bool
    agent: str  # a heading, where another agent takes over or another thread begins


class ConversationRow(NamedTuple):
    outcome: str
    title: str
    faults: int
    step: StoredStep  # the one most worth a look
    excerpt: str


def turns_of(conversation: Conversation, texts: Texts) -> Iterator[ChatTurn]:
    """Each step's messages together."""
    threads = list(messages_by_thread(conversation, texts))
    messages = [message for thread in threads for message in thread]
    steps = {step.id: step for step in conversation.listed_steps}
    ok = {step.id for step in conversation.steps if step.verdict == "OK"} - steps.keys()
    last = {message.line.step: place for place, message in enumerate(messages)}
    agent, starts = "", {id(messages[0]) for messages in threads[1:] if messages}
    for _, group in groupby(enumerate(messages), key=lambda each: each[1].line.step or each[0]):
        places, own = zip(*group, strict=True)
        line = own[0].line
        ends = bool(line.step) and last[line.step] == places[-1]
        takes_over = (len(conversation.agents) > 1 or not line.step) and line.agent not in ("", agent)
        agent = line.agent or agent
        heading = " · ".join(filter(None, ["Another thread" * (id(own[0]) in starts), agent * takes_over]))
        is_ok = ends and line.step in ok
        yield ChatTurn(list(own), steps.get(line.step) if ends else None, is_ok, heading)


def summary_of(conversation: Conversation, texts: Texts, wanted: Filter) -> ConversationRow:
    messages = messages_of(conversation, texts)
    listed = conversation.listed_steps
    fitting = [step for step in listed if wanted.describes(step)] or listed
    step = max(fitting, key=lambda s: (s.is_fault, s.harm == "serious", s.outcome != "pass", s.risk))
    excerpt = _around(max(wanted.text.split(), key=len, default=""), messages) or start_of(messages, step.id, _EXCERPT)
    summed = Summary().plus(listed)
    return ConversationRow(outcome_of(summed.grade), title_of(conversation, messages), summed.faults, step, excerpt)


def title_of(conversation: Conversation, messages: list[Message]) -> str:
    said = (message.text for role in ("user", "assistant") for message in messages if message.line.role == role)
    return shortened(next(said, ""), _TITLE) or f"Conversation {shortened(conversation.id, _TITLE)}"


def to_review(conversation: Conversation, wanted: Filter) -> list[StoredStep]:
    """The unlabelled steps that a rule or the judge flagged or, if they flagged none, that nobody has judged."""
    steps = [step for step in conversation.listed_steps if wanted.describes(step)]
    flagged = [step for step in steps if _is_flagged(step)]
    return [step for step in flagged or [each for each in steps if not each.result] if not step.label]


def answers_of(step: StoredStep) -> Iterator[tuple[str, Any]]:
    """The answers to the user's own questions. The default rubric's are shown as the outcome, kind and severity."""
    for name, answer in step.result.answers.items() if step.result else ():
        if name not in ("sound", "fault", "severity"):
            yes_or_no = "yes" if answer.get("noul", 0) > 0.5 else "no"
            level = answer.get("legend", {}).get(str(answer.get("level")), answer.get("level", yes_or_no))
            yield name, answer.get("choice", level)


def indented(text: str) -> str:
    if text[:1] in ("{", "[") and text.count("{") + text.count("[") <= _MOST_BRACKETS:
        with suppress(ValueError, RecursionError):
            return msgspec.json.format(text, indent=2)
    return text


def _is_flagged(step: StoredStep) -> bool:
    return step.verdict == "BAD" or (step.result.outcome != "pass" if step.result else step.is_alarm)


def _around(needle: str, messages: list[Message]) -> str:
    for message in messages if needle else ():
        if message.line.role != "instructions" and (place := message.text.lower().find(needle.lower())) >= 0:
            start = max(0, place - _EXCERPT // 4)
            return "…" * bool(start) + shortened(message.text[start:], _EXCERPT)
    return ""
