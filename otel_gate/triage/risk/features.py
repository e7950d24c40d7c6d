"""What a conversation shows about each of its UNCERTAIN steps, in no particular language.

A step is of one kind, which sets its base rate, and has signs between 0 and 1, which raise it.
"""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from otel_gate.conversations.threads import Thread, threads_of
from otel_gate.model.conversation import ALARM_RISK, BY_AGENT, Conversation, Line, StoredStep, Texts
from otel_gate.model.decision import Decision
from otel_gate.triage.risk.words import SeenText, Word, values_in, words_of

KINDS = ("write", "action", "read", "result", "answer", "report", "interim", "question")

# Each sign, as a reason words it. The labelled agents agree on these.
GENERAL_SIGNS = {
    "unsourced_words": "many of its words are in no source",
    "unsourced_phrases": "much of its phrasing is in no source",
    "unsourced_numbers": "it gives a number or an id that no source has",
    "invented_value": "an id, address or URL in it appears nowhere earlier",
    "invented_before": "an earlier call used a value that no source has",
    "like_earlier": "it is much like an earlier call",
    "unquestioned_call": "the call that gave it looked sound",
}
# These mean a fault in some agents and not in others, so they count for little until a service's own are learned.
LOCAL_SIGNS = {
    "many_values": "it has many values to get right",
    "earlier_writes": "it is one of many changes",
    "after_nothing": "it follows an empty result",
    "after_failure": "it follows a failed call",
    "tool_failed_before": "the same tool failed before",
    "call_failed": "the call then failed",
    "changed_nothing": "it repeats a call, with the same result",
    "tried_again": "the same call was made again later",
    "same_result": "the same result came before",
    "late_answer": "it comes late in a long conversation",
    "user_came_back": "the user came back with much the same request",
    "ends_the_run": "the run ends here",
}
SIGNS = GENERAL_SIGNS | LOCAL_SIGNS

# A step under any other rule, such as an alarm or one of the user's own, keeps the risk that it was given.
KIND_BY_RULE = {
    "state_change": "write",
    "unknown_effect": "action",
    "code_action": "action",
    "loop": "read",
    "unverified": "read",
    "doubtful_result": "result",
    "final_answer": "answer",
    "question_only": "question",
}
_EMPTY_LENGTH = 4  # as of [], {} and null
_AMPLE_SOURCES = 600  # tokens. Any answer is unlike sources that say next to nothing.
_COMPARED_CALLS = 4
_OUTCOME_LENGTH = 80
_HAS_DIGIT = re.compile(rb"\d").search


class Features(NamedTuple):
    step: StoredStep
    kind: str
    signs: dict[str, float]
    words: list[Word]  # of what the step wrote or returned
    outcome: Sequence[Word] = ()  # the first words of a call's result


def features_of(conversation: Conversation, texts: Texts) -> Iterator[Features]:
    """In time that is linear in each thread's size. A missing text counts as empty."""
    if not any(map(is_estimated, conversation.steps)):
        return
    steps, given = {step.id: step for step in conversation.steps if step.is_flagged}, set[str]()
    for thread in threads_of(conversation):
        for features in _FeatureExtractor(thread, steps, texts).features():
            if features.step.id not in given:  # branches share their earlier steps
                given.add(features.step.id)
                yield features


def is_estimated(step: StoredStep | Decision) -> bool:
    return step.verdict == "UNCERTAIN" and step.rule in KIND_BY_RULE and step.risk < ALARM_RISK


class _FeatureExtractor:
    """One pass over a thread's turns. A turn is a step's lines, or one line that no step produced."""

    def __init__(self, thread: Thread, steps: dict[str, StoredStep], texts: Texts) -> None:
        self._texts = texts
        self._steps = steps
        self._turns = _turns([line for line in thread if line.role != "instructions" or not line.tool])  # no tool list
        self._to_come = Counter([line.digest for line in thread if line.role == "call"])
        self._sources = SeenText()
        self._calls: defaultdict[str, deque[set[Word]]] = defaultdict(lambda: deque(maxlen=_COMPARED_CALLS))
        self._results: set[str] = set()
        self._failed_tools: set[str] = set()
        self._request = ""  # the user's latest message
        self._replies = self._writes = 0
        self._has_invented = self._wrote_since_request = False
        self._after_failure = self._after_nothing = self._call_is_job = False

    def features(self) -> Iterator[Features]:
        for place, turn in enumerate(self._turns):
            step, role = self._steps.get(turn[0].step), turn[0].role
            for line in turn:
                if line.role == "call":
                    self._to_come[line.digest] -= 1
            if step and is_estimated(step):
                if role == "result":
                    yield self._of_result(step, turn[0])
                elif role in BY_AGENT:
                    is_answer = KIND_BY_RULE[step.rule] in ("answer", "question")
                    yield (self._of_answer if is_answer else self._of_call)(step, turn, place)
            self._remember(turn, step)

    def _of_answer(self, step: StoredStep, turn: list[Line], place: int) -> Features:
        words = words_of(" ".join(map(self._text, turn)))
        distinct, following = set(words), self._turns[place + 1][0] if place + 1 < len(self._turns) else None
        signs: dict[str, float] = {"after_failure": self._after_failure, "after_nothing": self._after_nothing}
        if step.rule == "question_only":
            return Features(step, "question", signs, words)
        if following and following.role in BY_AGENT:  # such as a plan, which nobody is given as an answer
            return Features(step, "interim", signs, words)
        if self._wrote_since_request:  # what it says of its own action need be in no source
            return Features(step, "report", signs, words)
        unsourced, pairs = self._sources.lacking(distinct), set(pairwise(words))
        telling = min(1.0, self._sources.tokens / _AMPLE_SOURCES)
        signs |= {
            "unsourced_words": telling * min(1.0, 2 * len(unsourced) / (len(distinct) + 2)),
            "unsourced_phrases": telling * len(self._sources.lacking_pairs(pairs)) / (len(pairs) + 2),
            "unsourced_numbers": _saturated(len(list(filter(_HAS_DIGIT, unsourced))), 1),
            "late_answer": _scaled(self._replies, 50),
            "ends_the_run": following is None,
        }
        if following and following.role == "user":
            signs["user_came_back"] = _likeness(set(words_of(self._text(following))), set(words_of(self._request)))
        return Features(step, "answer", signs, words)

    def _of_call(self, step: StoredStep, turn: list[Line], place: int) -> Features:
        calls = [line for line in turn if line.role == "call"] or turn
        call = next((line for line in calls if line.writes), calls[0])
        arguments = " ".join(map(self._text, calls))
        words, values = words_of(arguments), values_in(arguments)
        distinct = set(words)
        # Dates and amounts are often worked out, so only a value with letters in it can be told to be invented.
        invented = not all(self._sources.have(words_of(value)) for value in values if value.lower() != value.upper())
        results = [other[0] for other in self._turns[place + 1 : place + 1 + len(calls)] if other[0].role == "result"]
        signs = {
            "invented_value": invented,
            "invented_before": self._has_invented,
            "many_values": _scaled(len(values), 10),
            "like_earlier": max([_likeness(distinct, other) for other in self._calls[call.tool]], default=0.0),
            "earlier_writes": _saturated(self._writes, 2),
            "tool_failed_before": call.tool in self._failed_tools,
            "call_failed": any(map(self._went_wrong, results)),
            "changed_nothing": any(map(self._is_repeat, results)),
            "tried_again": self._to_come[call.digest] > 0,
            "after_failure": self._after_failure,
            "after_nothing": self._after_nothing,
        }
        outcome = words_of(self._text(results[0])[:_OUTCOME_LENGTH]) if results else []
        self._calls[call.tool].append(distinct)
        self._has_invented |= invented
        return Features(step, KIND_BY_RULE[step.rule], signs, words, outcome)

    def _of_result(self, step: StoredStep, line: Line) -> Features:
        signs: dict[str, float] = {
            "same_result": line.digest in self._results,
            "unquestioned_call": not self._call_is_job,
        }
        return Features(step, "result", signs, words_of(self._text(line)))

    def _remember(self, turn: list[Line], step: StoredStep | None) -> None:
        line = turn[0]
        if line.role in BY_AGENT:
            self._replies += 1
            self._writes += any(each.writes for each in turn)
            self._wrote_since_request |= step is not None and step.rule == "state_change"
            self._after_failure = self._after_nothing = False
            self._call_is_job = step is not None
            return
        self._sources.add(line, text := self._text(line))
        if line.role == "user":
            self._request, self._wrote_since_request = text, False
        elif line.role == "result":
            self._results.add(line.digest)
            if failed := self._went_wrong(line):
                self._failed_tools.add(line.tool)
            self._after_failure |= failed
            self._after_nothing |= len(text) <= _EMPTY_LENGTH

    def _went_wrong(self, line: Line) -> bool:
        step = self._steps.get(line.step)
        is_doubted = step is not None and (step.verdict == "BAD" or step.rule == "doubtful_result")
        return line.failed or (is_doubted and not self._is_repeat(line))

    def _is_repeat(self, line: Line) -> bool:
        return line.step in self._steps and self._steps[line.step].rule == "duplicate_call"

    def _text(self, line: Line) -> str:
        return self._texts.get(line.digest, "")


def _turns(lines: list[Line]) -> list[list[Line]]:
    turns: list[list[Line]] = []
    by_step: dict[str, list[Line]] = {}
    for line in lines:
        if line.step in by_step:
            by_step[line.step].append(line)
        else:
            turns.append([line])
            if line.step:
                by_step[line.step] = turns[-1]
    return turns


def _likeness(some: set[Word], others: set[Word]) -> float:
    shared = len(some & others)
    return shared / (len(some) + len(others) - shared) if shared else 0.0


def _saturated(count: int, half: int) -> float:
    return count / (count + half)


def _scaled(count: int, most: int) -> float:
    return min(1.0, math.log1p(count) / math.log1p(most))
