"""How far the judge's answers bear a pattern out, and what a match then does to a conversation's place in line."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from otel_gate.model.conversation import Conversation
from otel_gate.model.problem import LearnedPattern, PatternState
from otel_gate.ranking.intervals import wilson_interval
from otel_gate.store import patterns
from otel_gate.store.patterns import JudgedMatch
from otel_gate.store.queue import Queue

if TYPE_CHECKING:  # it loads the rules, which would slow `queue stats`
    from otel_gate.problems.scanning import Scanner

LEAST_PRECISION, TRUSTED_PRECISION = 0.5, 0.8
RECENT_MATCHES = 30
RECHECKED_SHARE = 0.1  # of a trusted pattern's matches, which keeps its precision measured
_FRONT, _BACK = 100.0, 1e-6  # times the worth

log = logging.getLogger(__name__)


def state_of(learned: LearnedPattern, matches: Sequence[JudgedMatch]) -> PatternState:
    """By the 95% interval of its precision, on the conversations that it was not drafted from."""
    answers = [each.is_right for each in matches if each.key not in learned.drafted_from]
    if learned.state == "dropped" or not answers:
        return learned.state
    low, _ = wilson_interval(sum(answers), len(answers))
    # A long good record must not hide that it has stopped working.
    spans = answers[-RECENT_MATCHES:], answers[-RECENT_MATCHES // 3 :]
    high = min(wilson_interval(sum(recent), len(recent))[1] for recent in spans)
    if high < (TRUSTED_PRECISION if learned.state == "trusted" else LEAST_PRECISION):
        return "dropped"
    if len(answers) >= RECENT_MATCHES // 3 and sum(spans[0]) < LEAST_PRECISION * len(spans[0]):
        return "dropped"
    return "trusted" if low >= TRUSTED_PRECISION and high >= TRUSTED_PRECISION else learned.state


def review(queue: Queue) -> bool:
    """Trust or drop the patterns that have earned it. True if any has."""
    if not (learned := [each for each in queue.read(patterns.read) if each.state != "dropped"]):
        return False
    matches = queue.read(patterns.judged_matches)
    changes = [(each, state) for each in learned if (state := state_of(each, matches[each.id])) != each.state]
    for each, state in changes:
        queue.write(partial(patterns.set_state, id=each.id, state=state))
        log.info("a pattern of problem %s is now %s", each.problem, state)
    return bool(changes)


def weight_of_matches(conversation: Conversation, scanner: "Scanner") -> float:
    """A suspected match sends the judge to look. After a trusted one, its money is better spent elsewhere."""
    matches = [each for step in conversation.steps for each in step.findings if each.source == "pattern"]
    if not matches:
        return 1.0
    is_rechecked = int(conversation.key[8:16], 16) < RECHECKED_SHARE * 2**32  # apart from the random sample's digits
    is_known = any(scanner.is_trusted(each, conversation.service) for each in matches)
    return _BACK if is_known and not is_rechecked else _FRONT
