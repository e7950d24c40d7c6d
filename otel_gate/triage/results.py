"""What a tool's result says about the call."""

import json
import re
from typing import Any

from otel_gate.model.tools import DATA, DOUBTFUL, EMPTY_BODY, FAILED, NOTHING, PENDING, SUSPECT, UNREADABLE, Outcome
from otel_gate.model.values import NOT_JSON, OVER_LIMIT, as_amount, is_left_open, parse, truth_of

FAILURE_WORDS = frozenset({"error", "failed", "failure", "fail", "fatal", "timeout", "unauthorized", "forbidden"})
SUCCESS_WORDS = frozenset({"ok", "success", "succeeded", "successful"})
_PENDING_WORDS = frozenset(
    {
        *("pending", "queued", "running", "processing", "in_progress", "in progress", "in-progress", "inprogress"),
        *("waiting", "starting", "building", "creating", "deploying", "provisioning"),
    }
)
_REFUSAL_ENDINGS = ("declined", "denied", "rejected", "timed_out", "aborted", "invalid", "_error", "_failed")
_NO_ERROR = ("none", "null", "false", "0", "no error", "ok", "success")
_FLAGS = ("ok", "success", "Success", "succeeded", "is_success", "isSuccess")
_ERRORS = (
    *("error", "Error", "errors", "Errors", "err", "exception", "isError", "is_error"),
    *("error_message", "errorMessage", "errorMessages", "error_code", "errorCode", "errcode"),
)
_STATUSES = ("status", "Status", "status_code", "statusCode", "StatusCode", "http_status", "code", "state")
_EXIT_CODES = ("exit_code", "exitCode", "returncode", "return_code")
_BODIES = ("body", "content", "data", "result", "response", "text", "payload", "output")
_MESSAGES = ("message", "Message", "msg", "errmsg", "detail", "details", "reason", "stderr")
_TELLING = frozenset((*_FLAGS, *_ERRORS, *_STATUSES, *_EXIT_CODES))
_ENVELOPE = _TELLING | {
    *_BODIES,
    *_MESSAGES,
    *("type", "title", "hint", "traceback", "stack", "headers", "url", "documentation_url", "stdout"),
    *("error_type", "request_id", "requestId", "retryable", "retry_after", "timestamp"),
}
_ERROR_TEXT = re.compile(
    r"[\s*\"\u274c\u26a0\ufe0f]{0,8}(?:Traceback \(most recent call last\)|<\w{0,20}error>"
    r"|(?:[A-Za-z_][\w.]{0,80})?(?:Error|Exception)(?: ?\(| \d{3}\b|:|\s*$| [-\u2013] )"
    r"|(?i:(?:error|fatal|failed|failure)\**\s*(?::|!|$|- )|\[error\]|an? (?:\w+ )?error (?:has )?occurred"
    r"|error (?:while |when |in )?(?:execut|call|invok|runn|fetch|process|read|writ|connect|pars|send|creat|updat"
    r"|delet|gett|retriev|search|load)ing\b(?! (?:is|are)\b)"
    r"|(?:failed|unable) to \w++(?![^.\n]{0,100}\?)|(?:http(?:/[\d.]+)? |error code:? )[45]\d\d\b"
    r"|(?:tool|command|request)(?: call| execution)? (?:failed|timed out)\b"
    r"|(?:(?:permission|access) denied|connection refused|rate limit exceeded|internal server error)(?:[.:!]|$)"
    r"|[45]\d\d (?:client error|server error|internal server|bad (?:request|gateway)|not found|service unavailable"
    r"|unauthorized|forbidden|too many)))"
).match
# Looked for anywhere in a short text, in lower case.
_HINTS_AT_ERROR = re.compile(
    r"denied|refused|timed out|timeout(?::| after)|rate limit|quota exceeded|went wrong|command not found"
    r"|no such file|bad (?:gateway|credentials)|service unavailable|unauthorized|not authenticated|could not \w"
    r"|invalid (?:api|token|cred)|exit (?:code|status):? [1-9]|error(?: \w+)?:|(?<!\b0 )failed(?!\W{1,3}0\b)"
    r"|^error$|^undefined$"
).search
_SHORT_TEXT = 200
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_PYTHON_TOKEN = re.compile(r"""'((?:[^'\\]|\\.)*+)'?|"((?:[^"\\]|\\.)*+)"?|\b(?:True|False|None)\b""")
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
            outcome = _of_object(value, arguments) if value else NOTHING
            is_envelope = outcome is DATA and _ENVELOPE.issuperset(value)
            return SUSPECT if is_envelope and any(map(_is_error, map(value.get, _BODIES + _MESSAGES))) else outcome
        if value is OVER_LIMIT or (value is NOT_JSON and result.startswith(_JSON_OPENINGS) and is_left_open(result)):
            return UNREADABLE
        if isinstance(value, list):
            return SUSPECT if len(value) == 1 and _is_error(value[0]) else DATA
    if result in ("", "null", "None", '""'):
        return NOTHING
    return SUSPECT if result.startswith('"{') and _is_error(parse(result)) else _of_text(result)


def _of_text(result: str) -> Outcome:
    if _ERROR_TEXT(result):
        # A log or a document may well open with an error of its own.
        is_document = result.count("\n", 0, 20_000) > _LONGEST_ERROR_LINES and not result.startswith("Traceback")
        return DOUBTFUL if is_document else FAILED
    if len(result) > _SHORT_TEXT:
        return DATA
    lowered = result.lower()
    return PENDING if lowered in _PENDING_WORDS else SUSPECT if _HINTS_AT_ERROR(lowered) else DATA


def _of_object(result: dict[str, Any], arguments: Any) -> Outcome:
    if _TELLING.isdisjoint(result):
        return DATA
    # LangChain records a tool's only argument as its bare value.
    echoed = arguments if isinstance(arguments, dict) else {k: v for k, v in result.items() if v and v == arguments}
    # `hinted` is for a field that may describe the thing that was asked about: a failed build, an area code.
    failing = hinted = succeeded = http_success = pending = exited = crashed = False
    for key in _TELLING.intersection(result):
        value = result[key]
        if key in _STATUSES:
            if key in echoed and echoed[key] == value:
                continue
            word = value.lower() if isinstance(value, str) else ""
            code = as_amount(value) if not word or word.isdigit() else None
            if word in FAILURE_WORDS or (code is not None and 400 <= code < 600):
                if key in ("code", "state") and not any(map(result.get, _MESSAGES)):
                    hinted = True
                else:
                    failing = True
            http_success |= code == 200
            succeeded |= word in SUCCESS_WORDS
            pending |= word in _PENDING_WORDS
            hinted |= (value is False or word.endswith(_REFUSAL_ENDINGS)) and not _has_data(result, echoed)
        elif key in _FLAGS:
            if truth_of(value) is False:
                return FAILED
        elif key in _ERRORS:
            if key in ("isError", "is_error") and value is True:
                return FAILED
            told = any(value.values()) if isinstance(value, dict) else value
            failing |= bool(told) and str(value)[:9].lower() not in _NO_ERROR
        else:
            exited, crashed = True, crashed or value not in (0, "0", None)
    if crashed:
        return DOUBTFUL
    if failing:
        if result.get("errors") and (result.get("data") or (_has_data(result, echoed) and "status" not in result)):
            return SUSPECT  # part of it worked
        is_bare_state = result.get("status") in ("failed", "FAILED") and result.keys() - echoed.keys() == {"status"}
        return DOUBTFUL if is_bare_state or _has_data(result, echoed) else FAILED
    if hinted:
        return SUSPECT
    if exited or not (http_success or succeeded):
        return PENDING if pending else DATA
    bodies = [result[key] for key in _BODIES if key in result]
    if bodies and all(map(_is_empty, bodies)) and not result.get("message") and not _has_data(result, echoed):
        # A command that worked often prints nothing.
        return EMPTY_BODY if http_success or ("" in bodies and "output" not in result) else NOTHING
    return DATA


def _has_data(result: dict[str, Any], arguments: dict[str, Any]) -> bool:
    """Any other field that is not an echo of the arguments is something that the tool read."""
    return any(value and key not in _ENVELOPE and key not in arguments for key, value in result.items())


def _is_error(part: Any) -> bool:
    """For what an envelope or a list of one holds. It looks no deeper."""
    if isinstance(part, str) and part.startswith("{"):
        part = parse(part)
    if isinstance(part, dict):
        return _of_object(part, None) is FAILED
    return isinstance(part, str) and _of_text(part) in (FAILED, SUSPECT)


def _is_empty(body: Any) -> bool:
    return body is None or body == {} or (isinstance(body, str) and not body.strip())


def _as_json_token(match: re.Match[str]) -> str:
    """Some frameworks record a result's Python repr."""
    return json.dumps(match[match.lastindex]) if match.lastindex else _PYTHON_WORDS[match[0]]
