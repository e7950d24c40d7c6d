"""What a tool's result says about the call: first the result alone, then in the light of what the tool does."""

from typing import Any

from otel_gate.model.step import Call
from otel_gate.model.tools import (
    DATA,
    DOUBTFUL,
    EMPTY_BODY,
    FAILED,
    NOTHING,
    READ_ONLY,
    SEARCH,
    SUSPECT,
    UNCLEAR,
    UNREADABLE,
    WRITE,
    Effect,
    Outcome,
)
from otel_gate.model.values import NOT_JSON, OVER_LIMIT
from otel_gate.triage.effects import command_of, name_of
from otel_gate.triage.results import plain, structured


def outcome_of(result: str, arguments: Any = None) -> Outcome:
    """What the result says by itself."""
    return _outcome(structured.value_of(result), result, arguments)


def outcome_of_call(call: Call, effect: Effect, result: str) -> Outcome:
    value = structured.value_of(result)
    outcome = _outcome(value, result, call.arguments)
    name = name_of(call.name)
    if name.runs_programs or command_of(call) is not None:
        return _of_program(outcome, effect, value, result)
    if effect is WRITE:
        return _of_write(outcome, call, value, result)
    if outcome is FAILED:
        return DOUBTFUL if name.returns_documents and _may_be_content(call, value, result) else FAILED
    if value is not NOT_JSON:
        return outcome
    if outcome is UNCLEAR and effect is SEARCH and plain.says_nothing_was_found(result):
        return NOTHING
    is_doubted = outcome is DATA and not (name.returns_documents or name.moves_on)
    return UNCLEAR if is_doubted and plain.is_only_a_remark(result, call.arguments) else outcome


def went_wrong(outcome: Outcome | None, effect: Effect) -> bool:
    """A read may only have come across an error. Any other call that shows one did not do its work."""
    return outcome in (FAILED, EMPTY_BODY) or (outcome in (DOUBTFUL, SUSPECT) and effect not in READ_ONLY)


def _outcome(value: Any, result: str, arguments: Any) -> Outcome:
    if value is OVER_LIMIT:
        return UNREADABLE
    return plain.outcome_of(result, arguments) if value is NOT_JSON else structured.outcome_of(value, arguments)


def _of_write(outcome: Outcome, call: Call, value: Any, result: str) -> Outcome:
    """A write reads nothing, so an error in its result is its own. And its result must show that it worked."""
    if outcome is not DATA:
        return {DOUBTFUL: FAILED, UNCLEAR: SUSPECT}.get(outcome, outcome)
    return plain.confirmation(result) if value is NOT_JSON else structured.confirmation(value, call.arguments)


def _of_program(outcome: Outcome, effect: Effect, value: Any, result: str) -> Outcome:
    """An error that a program prints may be the very one that the agent set out to see, so it proves no fault."""
    code, output = structured.exit_of(value) if isinstance(value, dict) else (plain.exit_code(result), result)
    if code:
        return NOTHING if code == 1 and effect is SEARCH and plain.printed_nothing(output) else DOUBTFUL
    if outcome is UNREADABLE or (code is None and value is not NOT_JSON):
        return DATA if outcome is NOTHING else outcome
    if effect in READ_ONLY and code == 0:
        return DATA
    # A pipe hides a program's exit code, so its last word still counts.
    if (worked := plain.last_word(output)) is False:
        return SUSPECT
    return SUSPECT if outcome in (FAILED, DOUBTFUL, SUSPECT) and code is None and not worked else DATA


def _may_be_content(call: Call, value: Any, result: str) -> bool:
    given = plain.texts_of(call.arguments)
    if value is not NOT_JSON:
        return any(text.endswith((".json", ".jsonl", ".log")) for text in given)
    # One line that names what was asked for is about the call.
    is_about_the_call = "\n" not in result[:1000].strip() and any(text in result[:1000] for text in given)
    return not (is_about_the_call or result.startswith("<tool_use_error>"))
