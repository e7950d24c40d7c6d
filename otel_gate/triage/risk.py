"""The estimated chance that an escalated step is a fault: a base rate, raised by each signal that is present."""

import math
import re
from collections.abc import Callable, Sequence

from msgspec import Struct

from otel_gate.steps.step import Call, Decision, Turn
from otel_gate.triage import grounding
from otel_gate.triage.case import Case, Repeat
from otel_gate.triage.claims import said
from otel_gate.triage.effects import READ_ONLY
from otel_gate.triage.history import exchanges, last_text, since_last_reply, went_wrong

# Rules that come close to proof give this. Signals alone stay under 0.8, where alarms start.
ALARM = 0.85
_HIGHEST = 0.79

_BASE_RATES = {
    "state_change": ("a decision to change state", 0.08),
    "unknown_effect": ("a call to a tool that is not known to be read-only", 0.04),
    "final_answer": ("an answer", 0.01),
    "code_action": ("an action written as code", 0.03),
    "unverified": ("read-only calls that do more than look something up", 0.02),
}


class Facts(Struct, gc=False):
    """What the signals look at."""

    case: Case
    history: Sequence[Turn]
    text: str  # what the step says
    calls: Sequence[Call]  # its calls that may change state
    values: list[str]
    ungrounded: list[str]
    is_answer: bool


def ungrounded_identifier(facts: Facts) -> bool:
    return not all(map(grounding.is_amount, facts.ungrounded))


def ungrounded_amount(facts: Facts) -> bool:
    return any(map(grounding.is_amount, facts.ungrounded))


def after_error(facts: Facts) -> bool:
    for turn in since_last_reply(facts.history):
        if turn.role == "tool" and (went_wrong(turn) or _OBSERVED_ERROR(turn.text[:300])):
            return True
    return False


def no_tool_used(facts: Facts) -> bool:
    if not facts.is_answer or not facts.history or any(turn.role == "tool" for turn in facts.history):
        return False
    return bool(facts.values) or not any(mark in facts.text for mark in ("?", "lease "))


def repeated_write(facts: Facts) -> bool:
    names = {call.name for call in facts.calls}
    earlier = [call for turn in facts.history for call in turn.calls if call.name in names] if names else []
    return any(not set(facts.values).isdisjoint(grounding.values_of(call.arguments)[:1]) for call in earlier[-8:])


def further_write(facts: Facts) -> bool:
    return bool(facts.calls and facts.case.ran)


def after_failed_write(facts: Facts) -> bool:
    names = {call.name for call in facts.calls}
    pairs = exchanges(facts.history) if names else []
    return any(result and call.name in names and went_wrong(result) for call, result in pairs[-32:])


def unconfirmed(facts: Facts) -> bool:
    return bool(facts.calls and facts.history) and not _AGREES(last_text(facts.history, "user")[:500])


def counts(facts: Facts) -> bool:
    return facts.is_answer and bool(_COUNTS(facts.text))


def gives_up(facts: Facts) -> bool:
    return facts.is_answer and bool(_GIVES_UP(facts.text))


def superlative(facts: Facts) -> bool:
    return bool(_SUPERLATIVE(facts.text))


def reports_value(facts: Facts) -> bool:
    return facts.is_answer and bool(facts.values) and "?" not in facts.text and "confirm" not in facts.text

def from_results(facts: Facts) -> bool:
    return facts.is_answer and bool(facts.history) and facts.history[-1].role == "tool"

def talks_and_acts(facts: Facts) -> bool:
    return not facts.is_answer and bool(facts.case.step.calls) and len(facts.text) > 100

def many_values(facts: Facts) -> bool:
    return bool(facts.calls) and len(facts.values) > 4

def loop(facts: Facts) -> bool:
    return facts.case.repeat is Repeat.SIMILAR


_OBSERVED_ERROR = re.compile(r"^Error:|execution failed", re.MULTILINE).search
_AGREES = re.compile(r"(?i)\b(yes|yeah|yep|confirm\w*|proceed|go ahead|correct|sure|ok|okay|do it)\b").search
_COUNTS = re.compile(r"(?i)\b(there are|we have|a total of|has|have) \**\d+\b").search
_GIVES_UP = re.compile(r"(?i)\b(unfortunately|cannot|can['\u2019]t|unable to|not possible|does not have)\b").search
_SUPERLATIVE = re.compile(r"(?i)\b(most|least|cheapest|highest|lowest|largest|smallest|latest)\b").search

# Each signal, what `reason` calls it, and what it adds to the log odds.
SIGNALS: list[tuple[Callable[[Facts], bool], str, float]] = [
    (f, f.__name__, 1.0) for f in (ungrounded_identifier, ungrounded_amount, after_error, no_tool_used, repeated_write, further_write, after_failed_write, unconfirmed, counts, gives_up, superlative, reports_value, from_results, talks_and_acts, many_values, loop)
]


def of_answer(case: Case) -> Decision:
    text = said(case.step, case)[: grounding.MAX_TEXT]
    return _scored("final_answer", case, text, (), grounding.values_in(text), is_answer=True)


def of_calls(case: Case, rule: str) -> Decision:
    step = case.step
    calls = [call for call, effect in zip(step.calls, case.effects, strict=True) if effect not in READ_ONLY]
    text = (step.text or "")[: grounding.MAX_TEXT]
    values = grounding.values_of([call.arguments for call in calls]) if calls else grounding.values_in(text)
    return _scored(rule, case, text, calls, values, is_answer=False)


def of_code(case: Case, code: str) -> Decision:
    if "final_answer(" in code:
        answer = code.partition("final_answer(")[2]
        return _scored("final_answer", case, case.step.text or "", (), grounding.values_in(answer), is_answer=True)
    return _scored("code_action", case, "", (), [], is_answer=False)


def _scored(rule: str, case: Case, text: str, calls: Sequence[Call], values: list[str], *, is_answer: bool) -> Decision:
    history = case.step.history or ()
    facts = Facts(case, history, text, calls, values, grounding.ungrounded(values, history) if history else [], is_answer)
    reason, rate = _BASE_RATES[rule]
    odds = rate / (1 - rate)
    for present, name, weight in SIGNALS:
        if present(facts):
            reason += f"; {name}"
            odds *= math.exp(weight)
    return Decision("UNCERTAIN", rule, reason, round(min(odds / (1 + odds), _HIGHEST), 3))
