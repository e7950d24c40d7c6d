"""The risk that a step is given as its span closes, from the little that is known for free."""

from otel_gate.model.decision import UNDECIDED, Decision
from otel_gate.triage.case import Case
from otel_gate.triage.risk.features import KIND_BY_RULE
from otel_gate.triage.risk.model import load_model, risk_of


def escalated(rule: str, reason: str, case: Case) -> Decision:
    """Every escalation that is not an alarm gets its decision here."""
    if (kind := KIND_BY_RULE.get(rule)) is None:
        return Decision("UNCERTAIN", rule, reason, UNDECIDED.risk)
    weights = load_model(case.settings.risk_model).closing
    if case.step.kind != "model":
        log_odds = weights["result"]
    else:
        log_odds = weights["report" if kind == "answer" and case.run.ran else kind]
        log_odds += case.run.last_failed * weights.get("after_failure", 0.0)
    return Decision("UNCERTAIN", rule, reason, risk_of(log_odds))
