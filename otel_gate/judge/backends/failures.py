"""What an HTTP error means for the judge: is it this request's fault, was it billed, is a retry worthwhile."""

import re
from collections.abc import Mapping
from typing import Any

from otel_gate.judge.errors import (
    FormatError,
    InvalidRequest,
    JudgeError,
    OutOfThinkingTokens,
    Refused,
    TooLong,
    Unavailable,
)
from otel_gate.serving.headers import retry_after

DEFAULT_RETRY_SECONDS = 0.5

_TOO_LONG = re.compile(
    r"max_tokens_exceeded|context.?(length|size|window)|(prompt|input) is too long|maximum model length"
    r"|input token count",
    re.I,
)
_OUTPUT_LIMIT = re.compile(r"output limit was reached")
_FILTERED = re.compile(r"content_filter|content.?policy|invalid_prompt", re.I)
# As Gemini and xAI say it with a 400, and a LiteLLM proxy that has no database of keys.
_BAD_KEY = re.compile(r"API_KEY_INVALID|(valid|incorrect) API key|API key (not valid|expired)|no_db_connection", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|usage limits|budget.{0,12}exceeded|exceeded.?budget", re.I)
_WRONG_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|unsupported_(parameter|value)|not support", re.I)
# Anthropic, Google, Azure and OpenRouter charge nothing for a 5xx. But when a gateway stops waiting, the model goes on.
_GATEWAY_TIMEOUTS = (504, 524)


def status_error(status: int, body: Any, headers: Mapping[str, str], key_source: str) -> JudgeError:
    named = body.get("detail") if isinstance(body, dict) else None
    if isinstance(named, list):  # each entry's "input" echoes the state, whose words must not decide anything here
        body = [(entry.get("loc"), entry.get("msg")) for entry in named if isinstance(entry, dict)]
    detail = str(body or "")[:1000]
    error = _named_error(named) or _error(status, detail, headers, key_source)
    error.args, error.status, error.detail = (f"{error} (HTTP {status})",), status, detail
    return error


def _named_error(named: Any) -> JudgeError | None:
    """`otel-gate judge serve` names the errors that concern one request."""
    for kind in (FormatError, Refused):
        if isinstance(named, dict) and named.get("error_type") == kind.code:
            return kind(f"the server reports {kind.code}", billed=True)
    return None


def _error(status: int, detail: str, headers: Mapping[str, str], key_source: str) -> JudgeError:
    if 200 <= status < 300:
        return FormatError("the reply does not follow the API's contract", billed=True)
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(detail)):
        return Unavailable(f"the key was refused; check {key_source}")
    if status == 402 or (status in (400, 422, 429) and _NO_CREDIT.search(detail)):
        return Unavailable("the account is out of credit")
    if status in (408, 409, 429) or status >= 500:
        cause = "rate limited" if status == 429 else "the server failed"
        wait = retry_after(headers, DEFAULT_RETRY_SECONDS)
        return Unavailable(cause, billed=status in _GATEWAY_TIMEOUTS, retry_after=wait)
    if _OUTPUT_LIMIT.search(detail):  # OpenAI says so only after the model has run
        return OutOfThinkingTokens("the model reached its output limit", billed=True)
    if status == 413 or _TOO_LONG.search(detail):
        return TooLong("the state is too long for the model")
    if _FILTERED.search(detail):
        return Refused("a content filter blocked the request")
    if status not in (400, 422) or _WRONG_MODEL.search(detail):
        return Unavailable("the server cannot serve this model; check its name and URL")
    return InvalidRequest("the server rejected the request")
