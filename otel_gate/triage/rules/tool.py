"""Rules for tool calls, retrievals and embeddings."""

from typing import Any

from otel_gate.conversations.repeats import Repeat
from otel_gate.model.decision import ALARM, Decision
from otel_gate.model.tools import (
    DATA,
    DOUBTFUL,
    EMPTY_BODY,
    FAILED,
    FETCH,
    NOTHING,
    PENDING,
    SUSPECT,
    UNKNOWN,
    UNREADABLE,
    WRITE,
)
from otel_gate.model.values import as_text, may_be_cut, parse_or_keep
from otel_gate.triage.case import Case
from otel_gate.triage.effects import words_of
from otel_gate.triage.schemas import conforms

_NO_RESULT = Decision("UNCERTAIN", "no_content", "the tool's result was not recorded", 0.02)
_UNREADABLE = Decision("UNCERTAIN", "no_content", "the tool's result is cut short, too large or too deep", 0.05)
_FAILED = Decision("BAD", "error_result", "the call succeeded, but its result is an error")
_EMPTY_BODY = Decision("BAD", "empty_result", "the result has a success status and an empty body")
_EMPTY = Decision("BAD", "empty_result", "the result is empty, and the settings say that this tool's may not be")
_BAD_ARGUMENTS = Decision("BAD", "invalid_arguments", "the arguments break the tool's schema")
_BAD_RESULT = Decision("BAD", "invalid_output", "the result breaks the tool's result_schema")
_UNCHECKED = Decision("UNCERTAIN", "unverified", "the result could not be checked against its result_schema", 0.05)
_REPEATS = {
    Repeat.PROVEN: Decision("BAD", "duplicate_call", "the same call gave the same result, and nothing changed between"),
    Repeat.LIKELY: Decision(
        "UNCERTAIN", "duplicate_call", "the same call gave the same result; spans between may be missing", ALARM
    ),
    Repeat.UNKNOWN: Decision("UNCERTAIN", "unverified", "what would show a repeated call is no longer there", 0.05),
}
_DOUBTFUL = Decision("UNCERTAIN", "doubtful_result", "the result holds an error that may be the call's own", 0.4)
_FOUND_NOTHING = Decision("UNCERTAIN", "doubtful_result", "a tool that should return something returned nothing", 0.4)
_RETURNED = Decision("OK", "tool_result", "the tool ran and returned data")
_RETURNED_NOTHING = Decision("OK", "tool_result", "the tool ran, and returning nothing is normal for it")
_EMBEDDED = Decision("OK", "embedded", "the embedding call succeeded")
_ERROR_READERS = frozenset({"log", "logs", "grep", "lint", "errors", "exceptions"})


def no_content(case: Case) -> Decision | None:
    return _NO_RESULT if case.outcome is None else _UNREADABLE if case.outcome is UNREADABLE else None


def error_result(case: Case) -> Decision | None:
    # A tool that writes reads nothing, so an error in its result is its own.
    if case.effects[0] is WRITE:
        return _FAILED if case.outcome is FAILED or case.outcome is DOUBTFUL else None
    return _FAILED if case.outcome is FAILED and not _reads_errors(case) else None


def empty_result(case: Case) -> Decision | None:
    if case.outcome is EMPTY_BODY and not _may_be_empty(case):
        return _EMPTY_BODY
    return _EMPTY if case.outcome is NOTHING and _may_be_empty(case) is False else None


def invalid_arguments(case: Case) -> Decision | None:
    """Only where the model's span had no schemas to check its request against."""
    step = case.step
    if case.tools is not None or not isinstance(step.arguments, dict) or (own := step.tools) is None:
        return None
    schema = own.tools[step.tool].schema if step.tool in own.tools else None
    return _BAD_ARGUMENTS if schema and conforms(step.arguments, schema) is False else None


def invalid_output(case: Case) -> Decision | None:
    step = case.step
    if step.tool not in case.settings.tools or step.result is None or (case.outcome is NOTHING and _may_be_empty(case)):
        return None
    decision = against_result_schema(case, step.tool, parse_or_keep(step.result))
    return _UNCHECKED if decision and may_be_cut(step.result, step.span) else decision


def duplicate_call(case: Case) -> Decision | None:
    return _REPEATS.get(case.repeat) if case.repeat else None


def doubtful_result(case: Case) -> Decision | None:
    if case.outcome in (DOUBTFUL, SUSPECT) or (case.outcome is FAILED and _reads_errors(case)):
        return _DOUBTFUL
    if case.outcome is NOTHING and case.effects[0] in (FETCH, UNKNOWN) and not _may_be_empty(case):
        return _FOUND_NOTHING
    return None


def tool_result(case: Case) -> Decision | None:
    if case.outcome is DATA or case.outcome is PENDING:
        return _RETURNED
    by_design = case.outcome is NOTHING or (case.outcome is EMPTY_BODY and _may_be_empty(case))
    return _RETURNED_NOTHING if by_design else None


def embedded(case: Case) -> Decision | None:
    return _EMBEDDED if case.step.error is None else None


def against_result_schema(case: Case, tool: str, result: Any) -> Decision | None:
    facts = case.settings.tools.get(tool)
    if facts is None or facts.result_schema is None:
        return None
    valid = conforms(result, as_text(facts.result_schema))
    return None if valid else _UNCHECKED if valid is None else _BAD_RESULT


def _reads_errors(case: Case) -> bool:
    return case.step.kind != "tool" or not _ERROR_READERS.isdisjoint(words_of(case.step.tool[:200]))


def _may_be_empty(case: Case) -> bool | None:
    facts = case.settings.tools.get(case.step.tool)
    return facts.may_be_empty if facts else None
