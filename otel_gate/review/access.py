"""Who may see the pages. They hold transcripts, so no other site may read them or post to them."""

import hmac
import secrets
from urllib.parse import urlencode

from aiohttp import web

from otel_gate.serving.headers import has_bearer

COOKIE = "otel-gate-review"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, browsers would post with "Origin: null"
    "X-Content-Type-Options": "nosniff",
}


def is_from_another_site(request: web.Request) -> bool:
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def reviewer_of(request: web.Request, token: str) -> str | None:
    """A name for the browser that is signed in, which is empty for a program. None for anyone else."""
    if has_bearer(request.headers.get("Authorization", ""), token):
        return ""
    cookie = request.cookies.get(_cookie_name(request), "")
    reviewer = cookie.partition(".")[0]
    return reviewer if _is_same(cookie, _session_of(reviewer, token)) else None


def is_token(typed: str | None, token: str) -> bool:
    return typed is not None and _is_same(typed.strip(), token)


def sign_in(request: web.Request, response: web.StreamResponse, token: str) -> None:
    session = _session_of(reviewer_of(request, token) or secrets.token_hex(8), token)
    schemes = request.scheme, request.headers.get("X-Forwarded-Proto", ""), request.headers.get("Origin", "")
    is_https = any(each.startswith("https") for each in schemes)  # a proxy may have ended the TLS
    response.set_cookie(_cookie_name(request), session, httponly=True, samesite="Lax", secure=is_https)


def address_of(request: web.Request, path: str) -> str:
    """On this site, with the request's query but for the token."""
    query = urlencode([each for each in request.query.items() if each[0] != "token"], errors="replace")
    return "/" + path.lstrip("/\\") + f"?{query}" * bool(query)


def _cookie_name(request: web.Request) -> str:
    """Pages on two ports of one host share their cookies, and must not sign each other out."""
    port = request.host.rpartition(":")[2]
    return f"{COOKIE}-{port}" if port.isascii() and port.isdigit() else COOKIE


def _session_of(reviewer: str, token: str) -> str:
    """Browsers send a cookie to every port of a host, so it must not be the token itself."""
    signature = hmac.new(token.encode(), f"{COOKIE} {reviewer}".encode(errors="replace"), "sha256").hexdigest()
    return f"{reviewer}.{signature}"


def _is_same(sent: str, secret: str) -> bool:
    return hmac.compare_digest(sent.encode(errors="replace"), secret.encode(errors="replace"))
