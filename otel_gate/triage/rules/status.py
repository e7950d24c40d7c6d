"""The one rule that every kind of step shares."""

from otel_gate.model.decision import Decision
from otel_gate.triage.case import Case

ERROR_STATUS = Decision("BAD", "error_status", "the step ended with an error status")


def error_status(case: Case) -> Decision | None:
    return ERROR_STATUS if case.step.error is not None or case.step.finish == "error" else None
