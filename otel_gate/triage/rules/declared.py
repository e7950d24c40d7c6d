"""Rules on declared facts: flat records and `gate.*` attributes."""

from otel_gate.steps.span import Record
from otel_gate.steps.step import UNDECIDED, Decision
from otel_gate.steps.values import as_amount
from otel_gate.triage.case import Case, Repeat
from otel_gate.triage.results import FAILURE_WORDS, SUCCESS_WORDS, truth_of
from otel_gate.triage.rules import tool
from otel_gate.triage.rules.status import ERROR_STATUS

_NOT_CALLED = Decision("BAD", "claim_without_call", "the claimed tool is not among the tools that were called")
_EMPTY = Decision("BAD", "empty_result", "the status is a success but the output is empty")
_NOT_AN_OBJECT = Decision("BAD", "invalid_output", "the output is not a JSON object")
_NOT_OK = Decision("BAD", "error_result", "the output says ok: false")
_DUPLICATE = Decision("BAD", "duplicate_call", "the same tool was already called with the same argument hash")
_OK = Decision("OK", "declared_ok", "the output says ok: true")
_CONFIDENT = Decision("OK", "confidence", "the output's confidence is over trust_confidence")


def claim_without_call(case: Case) -> Decision | None:
    facts = case.facts
    if facts.claimed_tool and facts.called_tools is not None and facts.claimed_tool not in facts.called_tools:
        return _NOT_CALLED
    return None


def error_status(case: Case) -> Decision | None:
    status = case.facts.status
    failed = status >= 400 if isinstance(status, int | float) else isinstance(status, str) and status in FAILURE_WORDS
    return ERROR_STATUS if failed or case.step.error is not None else None


def empty_result(case: Case) -> Decision | None:
    facts = case.facts
    if not _is_empty(facts):
        return None
    status = facts.status
    known = case.settings.tools.get(str(facts.claimed_tool))
    if status == 204 or (known and known.may_be_empty):
        return UNDECIDED
    succeeded = 200 <= status < 300 if isinstance(status, int | float) else str(status) in SUCCESS_WORDS
    return _EMPTY if succeeded else None


def invalid_output(case: Case) -> Decision | None:
    facts = case.facts
    if facts.output is ... or facts.output is None:
        return None
    if not isinstance(facts.output, dict):
        return _NOT_AN_OBJECT
    return tool.against_result_schema(case, str(facts.claimed_tool), facts.output) if case.settings.tools else None


def error_result(case: Case) -> Decision | None:
    return _NOT_OK if _says_ok(case) is False else None


def duplicate_call(case: Case) -> Decision | None:
    if case.repeat is None:
        return None
    return _DUPLICATE if case.repeat is Repeat.PROVEN else tool.duplicate_call(case)


def declared_ok(case: Case) -> Decision | None:
    return _OK if _says_ok(case) else None


def confidence(case: Case) -> Decision | None:
    threshold, output = case.settings.trust_confidence, case.facts.output
    if threshold is None or not isinstance(output, dict):
        return None
    reported = as_amount(output.get("confidence"))
    return _CONFIDENT if reported is not None and threshold <= reported <= 1 else None


def call_failed(case: Case) -> bool:
    """Whether the call failed, so that making it again is a retry and not a duplicate."""
    facts = case.facts
    if _says_ok(case) is False or error_status(case) or claim_without_call(case):
        return True
    return not facts.output and empty_result(case) is _EMPTY


def _says_ok(case: Case) -> bool | None:
    output = case.facts.output
    return truth_of(output.get("ok")) if isinstance(output, dict) else None


def _is_empty(facts: Record) -> bool:
    output = facts.output
    return not output.strip() if isinstance(output, str) else not output and output not in (0, ...)
