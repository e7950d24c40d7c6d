"""Answers that say all went well, against the last result."""

from collections.abc import Sequence

from otel_gate.conversations.history import short_history
from otel_gate.model.step import Turn
from otel_gate.model.tools import UNKNOWN
from otel_gate.triage.case import Case
from otel_gate.triage.claims import said
from otel_gate.triage.history import attempts_in
from otel_gate.triage.language import wording
from otel_gate.triage.results import went_wrong


def contradicted(case: Case) -> str | None:
    """Why a reply's word that all went well is against the last result, if it is."""
    run = case.run
    if case.step.stands_in or (run.used_tools and not (run.last_failed or run.check_failed)):
        return None
    text = said(case)
    if "" not in wording.may_claim(text) or not (asserted := wording.successes_in(text)):
        return None
    last_failed, check_failed = run.last_failed, run.check_failed
    if history := short_history(case.step):  # it is in order, as spans may not be
        last_failed, check_failed = _latest_failures(history, case)
    if wording.admits_failure(text):
        return None
    if "passing" in asserted and check_failed:
        return "the answer says that the checks pass, but the last one that ran failed"
    return "the answer reports success, but the last call failed" if last_failed else None


def _latest_failures(history: Sequence[Turn], case: Case) -> tuple[bool, bool]:
    attempts = attempts_in(history, case.tools or case.step.tools, case.settings)
    is_fresh = bool(attempts) and attempts[-1].result is history[-1]
    checks = [attempt for attempt in attempts if attempt.effect is UNKNOWN]
    return (
        is_fresh and went_wrong(attempts[-1].outcome(), attempts[-1].effect),
        bool(checks) and went_wrong(checks[-1].outcome(), UNKNOWN),
    )
