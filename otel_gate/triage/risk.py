"""The estimated chance that an escalated step is a fault: a base rate, with the odds raised by each signal."""

from collections.abc import Sequence

from otel_gate.model.decision import Decision
from otel_gate.model.step import Call
from otel_gate.model.tools import READ_ONLY, WRITE
from otel_gate.triage import grounding, signals
from otel_gate.triage.case import Case
from otel_gate.triage.claims import said
from otel_gate.triage.history import fresh_results

# Rules that come close to proof give this. Signals alone stay under 0.8, where alarms start.
ALARM = 0.85
_HIGHEST = 0.79

# The rule, the start of the reason, and the base rate.
_Base = tuple[str, str, float]
_WRITE = ("state_change", "a decision to change state", 0.08)
_UNKNOWN = ("unknown_effect", "a call to a tool that is not known to be read-only", 0.03)
_LOOP = ("loop", "one of several searches that barely differ", 0.1)
_READS = ("unverified", "read-only calls beside text that no rule can check", 0.02)
_CODE = ("code_action", "an action written as code", 0.03)
_CONCLUSION = ("final_answer", "the answer that ends the run", 0.06)
_STATEMENT = ("final_answer", "an answer", 0.02)
_PROPOSAL = ("final_answer", "an answer that ends in a question", 0.005)


def of_answer(case: Case) -> Decision:
    text = said(case.step, case)
    base = _CONCLUSION if case.step.calls else _PROPOSAL if "?" in text[-200:] else _STATEMENT
    return _scored(base, signals.OF_ANSWERS, case, text, (), grounding.values_in(text))


def of_calls(case: Case) -> Decision:
    step = case.step
    calls = [call for call, effect in zip(step.calls, case.effects, strict=True) if effect not in READ_ONLY]
    text = step.text or ""
    if calls:
        base, values = _WRITE if WRITE in case.effects else _UNKNOWN, grounding.values_of([c.arguments for c in calls])
    else:
        base, values = _LOOP if case.repeat else _READS, grounding.values_in(text)
    return _scored(base, signals.OF_CALLS, case, text, calls, values)


def of_code(case: Case, code: str) -> Decision:
    text = case.step.text or ""
    if "final_answer(" in code:
        answer = code.partition("final_answer(")[2]
        return _scored(_CONCLUSION, signals.OF_ANSWERS, case, text, (), grounding.values_in(answer))
    return _scored(_CODE, signals.OF_CODE, case, "", (), [url for url in grounding.values_in(code) if "://" in url])


def _scored(
    base: _Base, tests: Sequence[signals.Signal], case: Case, text: str, calls: Sequence[Call], values: list[str]
) -> Decision:
    rule, reason, rate = base
    history = case.step.history or ()
    ungrounded = grounding.ungrounded(values, history) if history else []
    text = text[: grounding.MAX_TEXT].lower()
    facts = signals.Facts(history, text, calls, values, ungrounded, fresh_results(history), case.used_tools)
    odds = rate / (1 - rate)
    for present, factor, sign in tests:
        if present(facts):
            reason += f"; {sign}"
            odds *= factor
    return Decision("UNCERTAIN", rule, reason, round(min(odds / (1 + odds), _HIGHEST), 3))
