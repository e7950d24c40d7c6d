"""The risk that a step is given as its span closes."""

from otel_gate.model.decision import UNDECIDED, Decision
from otel_gate.triage.case import Case

_BASE_RATES = {
    "doubtful_result": 0.2,
    "loop": 0.1,
    "state_change": 0.08,
    "final_answer": 0.03,
    "unknown_effect": 0.03,
    "code_action": 0.03,
    "no_content": 0.02,
    "question_only": 0.005,
}


def escalated(rule: str, reason: str, case: Case) -> Decision:
    """Every escalation that is not an alarm gets its decision here."""
    return Decision("UNCERTAIN", rule, reason, _BASE_RATES.get(rule, UNDECIDED.risk))
