"""The rules that every kind of step shares."""

from otel_gate.model.decision import ALARM, Decision
from otel_gate.triage.case import Case

ERROR_STATUS = Decision("BAD", "error_status", "the step ended with an error status")
_RAISED = Decision("UNCERTAIN", "escaped_exception", "the step recorded an exception, and no output", ALARM)


def error_status(case: Case) -> Decision | None:
    return ERROR_STATUS if case.step.error is not None or case.step.finish == "error" else None


def escaped_exception(case: Case) -> Decision | None:
    """The status may have been set back to OK, and most SDKs do not say whether an exception escaped."""
    step = case.step
    if not step.span.events or step.span.failed or step.text or step.calls or step.result is not None:
        return None
    if step.kind == "model" and (step.finish or not (step.output_missing or step.usage is None)):
        return None  # it answered in the end, and only its content is not recorded
    return _RAISED if any(event.name == "exception" for event in step.span.events) else None
