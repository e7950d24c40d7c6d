"""The HTTP headers that more than one server or client reads."""

import hmac
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aiohttp import web


def has_bearer(authorization: str, token: str) -> bool:
    scheme, _, sent = authorization.encode(errors="replace").partition(b" ")
    return scheme.lower() == b"bearer" and hmac.compare_digest(sent.strip(), token.encode())


def host_of(request: "web.Request") -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""


def retry_after(headers: Mapping[str, str], otherwise: float) -> float:
    """The seconds that a server asks us to wait."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", headers.get(header, "")):
            return float(headers[header]) * unit
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return otherwise
