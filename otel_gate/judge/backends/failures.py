"""What an HTTP error means for the judge: is it this request's fault, was it billed, is a retry worthwhile."""

import re
from collections.abc import Mapping
from typing import Any

from otel_gate.judge.errors import FormatError, InvalidRequest, JudgeError, Refused, TooLong, Unavailable
from otel_gate.serving.headers import retry_after

DEFAULT_RETRY_SECONDS = 0.5

_TOO_LONG = re.compile(
    r"max_tokens_exceeded|context.(length|size|window)|prompt is too long|maximum model length", re.I
)
_FILTERED = re.compile(r"content_filter|content_policy|invalid_prompt")
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|usage limits", re.I)
_WRONG_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|unsupported_(parameter|value)|not support", re.I)


def status_error(status: int, body: Any, headers: Mapping[str, str], key_source: str) -> JudgeError:
    named = body.get("detail") if isinstance(body, dict) else None
    if isinstance(named, list):  # each entry's "input" echoes the state, whose words must not decide anything here
        body = [(entry.get("loc"), entry.get("msg")) for entry in named if isinstance(entry, dict)]
    detail = str(body or "")[:1000]
    said = f"(HTTP {status})"
    if 200 <= status < 300:
        return FormatError("the reply does not follow the API's contract", billed=True)
    # `otel-gate judge serve` names the errors that concern one request.
    for kind in (FormatError, Refused):
        if isinstance(named, dict) and named.get("error_type") == kind.code:
            return kind(f"the server reports {kind.code} {said}", billed=True, detail=detail)
    if status in (401, 403):
        return Unavailable(f"the key was refused {said}; check {key_source}", detail=detail)
    if status == 402 or (status in (400, 429) and _NO_CREDIT.search(detail)):
        return Unavailable(f"the account is out of credit {said}", detail=detail)
    if status in (408, 409, 429) or status >= 500:
        cause = "rate limited" if status == 429 else "the server failed"
        # 503 and 529 turn a request away. After any other 5xx, the model may have run.
        billed = status >= 500 and status not in (503, 529)
        wait = retry_after(headers, DEFAULT_RETRY_SECONDS)
        return Unavailable(f"{cause} {said}", billed=billed, detail=detail, retry_after=wait)
    if status == 413 or _TOO_LONG.search(detail):
        return TooLong(f"the state is too long for the model {said}", detail=detail)
    if _FILTERED.search(detail):
        return Refused(f"a content filter blocked the request {said}", detail=detail)
    if status not in (400, 422) or _WRONG_MODEL.search(detail):
        return Unavailable(f"the server cannot serve this model {said}; check its name and URL", detail=detail)
    return InvalidRequest(f"the server rejected the request {said}", detail=detail)
