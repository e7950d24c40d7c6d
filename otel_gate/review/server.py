"""The review page's HTTP server."""

import asyncio
import logging
import socket
import webbrowser
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from otel_gate.model.errors import GateError, SettingsError
from otel_gate.review import access
from otel_gate.review.site import Fields, Html, NotFound, Redirect, Site
from otel_gate.serving.listening import Address, cannot_listen, tls_context
from otel_gate.settings import Settings
from otel_gate.store import QueueError, words
from otel_gate.store.labels import LabelRefused
from otel_gate.store.queue import Queue

UPKEEP_SECONDS = 15
SLOW_TO_INDEX = 2_000  # conversations

log = logging.getLogger(__name__)


def serve(queue: Queue, settings: Settings, address: Address, *, browser: bool, notice: str = "") -> None:
    """Serve until SIGTERM or Ctrl-C."""
    if not settings.token and not address.is_loopback:
        raise SettingsError(
            f"{address.host} is not a loopback address, and the page shows transcripts; set OTEL_GATE_TOKEN"
        )
    tls = tls_context(settings)
    try:
        listener = socket.create_server(address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET)
    except OSError as error:
        raise cannot_listen("port", address, error) from None
    url = f"http{'s' * bool(tls)}://{Address(address.host, listener.getsockname()[1])}/"

    if len(keys := words.unindexed(queue)) >= SLOW_TO_INDEX:
        log.info("indexing %d new conversations for search", len(keys))
        with suppress(QueueError):  # the pages that need no index still work
            words.index(queue, keys)

    def announce(_: str) -> None:
        print(f"Reviewing {queue.name} at {url} (Ctrl-C to stop)", flush=True)
        if browser:  # on another thread, as some browsers do not return
            asyncio.get_running_loop().run_in_executor(None, webbrowser.open, url)

    web.run_app(app_of(queue, settings, notice), sock=listener, ssl_context=tls, access_log=None, print=announce)


def app_of(queue: Queue, settings: Settings, notice: str = "") -> web.Application:
    site, token = Site(queue, settings, notice), settings.token
    script = (files("otel_gate.review") / "keys.js").read_bytes()

    def refuse(status: int, title: str, text: str, template: str = "error.html") -> web.Response:
        return _html(site.message(template, title, text), status)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if reason := access.refusal(request, token):
            return refuse(403, "Refused", reason)
        if token and not access.is_signed_in(request, token):
            typed = (await _form(request)).get("token")
            if typed is not None and (signed_in := access.sign_in(request, typed, token)) is not None:
                return signed_in
            return refuse(401, "Sign in", "That is not the token." * (typed is not None), "sign_in.html")
        try:
            return await handler(request)
        except web.HTTPNotFound:
            return refuse(404, "Not found", "There is no page at this address.")
        except NotFound as error:
            return refuse(404, "Not found", str(error))
        except QueueError as error:
            return refuse(503, "The queue cannot be used just now", str(error))
        except LabelRefused as error:
            return refuse(409, "The label was not stored", str(error))
        except GateError as error:
            return refuse(400, "This cannot be read", str(error))

    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(access.HEADERS)

    async def keys(_: web.Request) -> web.Response:
        return web.Response(body=script, content_type="text/javascript")

    async def upkeep(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(_keep_up(queue))
        yield
        task.cancel()

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(add_headers)
    app.cleanup_ctx.append(upkeep)
    app.add_routes(
        [
            web.get("/", _handler(site.overview)),
            web.get("/conversations", _handler(site.conversations)),
            web.get("/conversations/{key}", _handler(site.conversation)),
            web.post("/conversations/{key}/label", _handler(site.label)),
            web.get("/next", _handler(site.next)),
            web.post("/undo", _handler(site.undo)),
            web.get("/keys.js", keys),
        ]
    )
    return app


def _handler(answer: Callable[[Fields], Html | Redirect]) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        reply = await asyncio.to_thread(answer, {**request.query, **await _form(request), **request.match_info})
        return _html(reply) if isinstance(reply, Html) else web.Response(status=303, headers={"Location": reply})

    return handle


async def _form(request: web.Request) -> dict[str, str]:
    try:
        return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form cannot be read.") from None


def _html(page: Html, status: int = 200) -> web.Response:
    return web.Response(body=page, status=status, content_type="text/html", charset="utf-8")


async def _keep_up(queue: Queue) -> None:
    """Expired steps count until a process deletes them, and a search waits for any conversation not yet indexed."""
    while True:
        with suppress(QueueError):
            await asyncio.to_thread(queue.expire)
            await asyncio.to_thread(lambda: words.index(queue, words.unindexed(queue)))
        await asyncio.sleep(UPKEEP_SECONDS)
