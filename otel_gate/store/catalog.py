"""The index entries and counters by which conversations are found for review. The shelf keeps them in step.

Each list has the conversations that share a facet, such as a version or a rule. A score is a grade, worst first, and
then the minute of the last step, newest first. So an outcome and a period are a few ranges of one list.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from otel_gate.model.conversation import ALARM_RISK, Conversation, StoredStep, digest_of
from otel_gate.store.history import DAY

Facet = tuple[str, ...]  # its name, and then its values

ENTRY_BYTES = 130
GRADES = {"fail": range(4), "needs-review": range(4, 5), "waiting": range(5, 15), "pass": range(15, 16)}

_MINUTES = 10**9  # in a grade
_RISKS = (ALARM_RISK, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.025, 0.01)
_LISTED = ("version", "rule", "kind", "tool", "label")


def entries_of(conversation: Conversation) -> dict[str, float]:
    facets = {facet for step in conversation.steps for facet in facets_of(step) if facet[0] in _LISTED}
    facets |= {(), ("version", conversation.version)} if conversation.version else {()}
    score = score_of(grade_of(conversation), conversation.last_active)
    return {list_of(conversation.service, facet): score for facet in facets}


def counts_of(conversation: Conversation) -> Counter[tuple[Any, ...]]:
    """Its outcome and its steps' facets, under its day and version."""
    facets = [("outcome", outcome_of(conversation)), *(f for step in conversation.steps for f in facets_of(step))]
    day = int(conversation.last_active // DAY)
    return Counter((day, conversation.version, *facet) for facet in facets)


def facets_of(step: StoredStep) -> Iterator[Facet]:
    yield "rule", step.rule
    if step.is_fault:
        yield "fault", step.rule
        if step.fault_kind:
            yield "kind", step.fault_kind
        if step.tool:
            yield "tool", step.tool
    if label := step.label:
        yield "label", "any"
        if step.is_alarm:
            yield "alarm", step.rule, step.tool, label.outcome
        if step.result:
            yield "judged", step.result.outcome, label.outcome
            if step.result.outcome not in (label.outcome, "needs-review"):
                yield "label", "overrules"


def outcome_of(conversation: Conversation) -> str:
    grade = grade_of(conversation)
    return next(outcome for outcome, grades in GRADES.items() if grade in grades)


def grade_of(conversation: Conversation) -> int:
    """A serious fault comes first, and then those with more faults. Waiting conversations go by their highest risk."""
    steps = conversation.steps
    if faults := [step for step in steps if step.is_fault]:
        return 0 if any(step.severity == "serious" for step in faults) else 4 - min(len(faults), 3)
    if any(step.outcome == "needs-review" for step in steps):
        return GRADES["needs-review"][0]
    if risks := [step.risk for step in steps if step.outcome is None]:
        highest = max(risks)
        return GRADES["waiting"][sum(highest < risk for risk in _RISKS)]
    return GRADES["pass"][0]


def score_of(grade: int, at: float) -> float:
    return float((grade + 1) * _MINUTES - 1 - int(min(max(at / 60, 0), _MINUTES - 1)))


@lru_cache(maxsize=1024)
def list_of(service: str, facet: Facet) -> str:
    return f"list/{digest_of(*facet) if facet else ''}/{service}"


def counters_of(service: str) -> str:
    return f"facets/{service}"
