"""Who may see the pages. They hold transcripts, so no other site may read them or post to them."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web

from otel_gate.serving.headers import has_bearer, host_of
from otel_gate.serving.listening import is_loopback

COOKIE = "otel-gate-review"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'self'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, browsers would post with "Origin: null"
    "X-Content-Type-Options": "nosniff",
}


def refusal(request: web.Request, token: str | None) -> str | None:
    """A site that points its own name at loopback still sends that name as Host, and it cannot know the token."""
    if not token and not is_loopback(host_of(request)):
        return "Without a token, this page is served only at a loopback address such as localhost."
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        return "This request came from another site."
    return None


def is_signed_in(request: web.Request, token: str | None) -> bool:
    if not token or has_bearer(request.headers.get("Authorization", ""), token):
        return True
    return _is_same(request.cookies.get(COOKIE, ""), _session_of(token))


def sign_in(request: web.Request, typed: str, token: str) -> web.Response | None:
    """A redirect to the page that was asked for, or None for a wrong token."""
    if not _is_same(typed.strip(), token):
        return None
    response = web.Response(status=303, headers={"Location": "/" + request.raw_path.lstrip("/\\")})
    is_https = urlsplit(request.headers.get("Origin", "")).scheme == "https"  # a proxy may have ended the TLS
    response.set_cookie(COOKIE, _session_of(token), httponly=True, samesite="Lax", secure=is_https)
    return response


def _session_of(token: str) -> str:
    """Browsers send a cookie to every port of a host, so it must not be the token itself."""
    return hmac.new(token.encode(), COOKIE.encode(), "sha256").hexdigest()


def _is_same(sent: str, secret: str) -> bool:
    return hmac.compare_digest(sent.encode(errors="replace"), secret.encode())
