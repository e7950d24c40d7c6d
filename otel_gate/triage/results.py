"""What a tool's result says about the call."""

import re
from enum import Enum
from typing import Any

from otel_gate.steps.values import NOT_JSON, OVER_LIMIT, as_amount, is_left_open, parse, truth_of


class Outcome(Enum):
    DATA = 1
    PENDING = 2  # data that says the work is still going on, so asking again is polling
    NOTHING = 3
    EMPTY_BODY = 4  # a success status around nothing
    FAILED = 5
    DOUBTFUL = 6  # holds an error, which may be the call's own or part of what it read
    UNREADABLE = 7


DATA, PENDING, NOTHING, EMPTY_BODY, FAILED, DOUBTFUL, UNREADABLE = Outcome

FAILURE_WORDS = frozenset({"error", "failed", "failure", "fail", "fatal", "timeout", "unauthorized", "forbidden"})
SUCCESS_WORDS = frozenset({"ok", "success", "succeeded", "successful"})
_PENDING_WORDS = frozenset({"pending", "queued", "running", "processing", "in_progress", "in progress", "waiting"})
_FLAGS = ("ok", "success", "succeeded")
_ERRORS = ("error", "errors", "exception", "error_message", "errorMessage", "isError", "is_error")
_STATUSES = ("status", "status_code", "statusCode", "http_status", "code", "state")
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_BODIES = ("body", "content", "data", "result", "response", "text", "payload", "output")
_TELLING = frozenset((*_FLAGS, *_ERRORS, *_STATUSES, *_EXIT_CODES))
_ENVELOPE = _TELLING | {
    *_BODIES,
    *("message", "msg", "detail", "details", "reason", "type", "title", "hint", "traceback", "stack", "headers", "url"),
    *("error_code", "errorCode", "error_type", "request_id", "requestId", "retryable", "retry_after", "timestamp"),
}
_ERROR_TEXT = re.compile(
    r"\s*(?:Traceback \(most recent call last\)"
    r"|(?:[A-Za-z_][\w.]{0,80})?(?:Error|Exception)(?: ?\(| \d{3}\b|:|\s*$| [-\u2013] )"
    r"|(?i:(?:error|fatal|failed|failure)\s*(?::|!|$)|\[error\]|an? (?:\w+ )?error (?:has )?occurred"
    r"|error (?:while |when |in )?(?:execut|call|invok|runn|fetch|process|read|writ|connect|pars)ing\b"
    r"|(?:failed|unable) to \w+|(?:http(?:/[\d.]+)? |error code:? )[45]\d\d\b"
    r"|[45]\d\d (?:client error|server error|internal server|bad (?:request|gateway)|not found|service unavailable"
    r"|unauthorized|forbidden|too many)))"
).match
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_PYTHON_TOKEN = re.compile(r"""'([^'"\\]*)'|"[^"\\]*"|\b(True|False|None)\b""")
_JSON_OPENINGS = ('{"', '[{"', '["', "{'", "{\n", "[\n")
_LONGEST_ERROR_LINES = 12


def outcome_of(result: str, arguments: Any = None) -> Outcome:
    opening = result[:1]
    if opening.isspace():
        opening = (result := result.strip())[:1]
    if opening == "{" or opening == "[":
        value = parse(result)
        if value is NOT_JSON and result.startswith("{'") and len(result) < 20_000:
            value = parse(_PYTHON_TOKEN.sub(_as_json_token, result))
        if isinstance(value, dict):
            return _of_object(value, arguments) if value else NOTHING
        if value is OVER_LIMIT or (value is NOT_JSON and result.startswith(_JSON_OPENINGS) and is_left_open(result)):
            return UNREADABLE
        if value is not NOT_JSON:
            return DATA
    if result in ("", "null", "None", '""'):
        return NOTHING
    if _ERROR_TEXT(result, opening == '"'):
        # A log or a document may well open with an error of its own.
        is_document = result.count("\n", 0, 20_000) > _LONGEST_ERROR_LINES and not result.startswith("Traceback")
        return DOUBTFUL if is_document else FAILED
    return PENDING if len(result) < 20 and result.lower() in _PENDING_WORDS else DATA


def _of_object(result: dict[str, Any], arguments: Any) -> Outcome:
    if _TELLING.isdisjoint(result):
        return DATA
    failing = succeeded = http_success = pending = False
    for key in _TELLING.intersection(result):
        value = result[key]
        if key in _STATUSES:
            word = value.lower() if isinstance(value, str) else ""
            code = as_amount(value) if not word or word.isdigit() else None
            if code is not None:
                failing |= 400 <= code < 600
                http_success |= code == 200
            elif word in FAILURE_WORDS:
                failing = True
            else:
                succeeded |= word in SUCCESS_WORDS
                pending |= word in _PENDING_WORDS
        elif key in _FLAGS:
            if truth_of(value) is False:
                return FAILED
        elif key in _ERRORS:
            if key in ("isError", "is_error") and value is True:
                return FAILED
            failing |= bool(value) and str(value)[:9].lower() not in ("none", "null", "false", "0", "no error")
        elif value not in (0, "0", None):
            return DOUBTFUL
    if not (failing or http_success or succeeded):
        return PENDING if pending else DATA
    # Any other field that is not an echo of the arguments is something that the tool read.
    echoed = arguments if isinstance(arguments, dict) else ()
    has_data = any(value and key not in _ENVELOPE and key not in echoed for key, value in result.items())
    if failing:
        return DOUBTFUL if has_data or (result.get("data") and "errors" in result) else FAILED
    bodies = [result[key] for key in _BODIES if key in result]
    if bodies and not has_data and not result.get("message") and all(map(_is_empty, bodies)):
        return EMPTY_BODY if http_success or "" in bodies else NOTHING
    return DATA


def _is_empty(body: Any) -> bool:
    return body is None or body == {} or (isinstance(body, str) and not body.strip())


def _as_json_token(match: re.Match[str]) -> str:
    """Some frameworks record a result's Python repr."""
    return f'"{match[1]}"' if match[1] is not None else _PYTHON_WORDS.get(match[0], match[0])
