"""OTLP/HTTP, /metrics and /healthz."""

import asyncio
import logging
import ssl
from functools import partial

import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message

from otel_gate.serving.listening import Address, cannot_listen
from otel_gate.sidecar import bodies
from otel_gate.sidecar.admission import Admission
from otel_gate.sidecar.pipeline import Pipeline
from otel_gate.sidecar.protocol import (
    MAX_REQUEST_BYTES,
    PROTOBUF,
    SIGNALS,
    VIA,
    Refusal,
    ReserveBytes,
    ResponseStatus,
    Signal,
    incomplete,
    too_large,
)

JSON = "application/json"

# aiohttp logs a malformed request with its bytes, which may be span content or a token.
_silent = logging.Logger(__name__, logging.CRITICAL)


class HttpServer:
    def __init__(self, admission: Admission, pipeline: Pipeline) -> None:
        self._admission, self._pipeline = admission, pipeline
        app = web.Application()
        for signal in SIGNALS:
            app.router.add_route("*", f"/v1/{signal.name}", partial(self._export, signal))
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._health)
        app.router.add_route("*", "/{rest:.*}", self._not_found)
        self._runner = web.AppRunner(app, access_log=None, logger=_silent, auto_decompress=False, shutdown_timeout=1)

    async def start(self, address: Address, tls: ssl.SSLContext | None) -> Address:
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, address.host, address.port, ssl_context=tls, backlog=1024).start()
        except (OSError, UnicodeError) as error:
            raise cannot_listen("http", address, error) from None
        return Address(*self._runner.addresses[0][:2])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        headers = request.headers
        try:
            with self._admission.request(signal, headers.get("authorization", ""), headers.get(VIA, "")) as claim:
                return _reply(request, await self._pipeline.export(signal, partial(_read, request, claim), claim))
        except Refusal as refusal:
            return _refuse(request, refusal)

    async def _metrics(self, request: web.Request) -> web.Response:
        try:
            self._admission.authenticate(request.headers.get("authorization", ""))
        except Refusal as refusal:
            return _refuse(request, refusal)
        text = await asyncio.to_thread(prometheus_client.generate_latest)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _health(self, _: web.Request) -> web.Response:
        """A restart mends neither the queue nor the next hop, so their faults do not show here."""
        return web.Response(status=503, text="stopping\n") if self._admission.draining else web.Response(text="ok\n")

    async def _not_found(self, request: web.Request) -> web.Response:
        return _refuse(
            request, Refusal(ResponseStatus.NOT_SERVED, "", "send OTLP to /v1/traces, /v1/metrics or /v1/logs")
        )


async def _read(request: web.Request, claim: ReserveBytes) -> bodies.Body:
    if request.method != "POST":
        raise Refusal(ResponseStatus.WRONG_METHOD, "undecodable", "OTLP requests are sent with POST")
    if request.content_type not in (PROTOBUF, JSON):
        raise Refusal(ResponseStatus.WRONG_ENCODING, "undecodable", f"Content-Type must be {PROTOBUF} or {JSON}")
    compression = bodies.compression_named(request.headers.get("content-encoding", ""))
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large()
    try:
        return bodies.Body(await bodies.read(request.content.readany, claim), compression, request.content_type == JSON)
    except (web.RequestPayloadError, HttpProcessingError):
        raise incomplete() from None


def _reply(request: web.Request, message: Message, status: int = 200) -> web.Response:
    if request.content_type == JSON:
        return web.Response(
            status=status, body=json_format.MessageToJson(message, indent=None).encode(), content_type=JSON
        )
    return web.Response(status=status, body=message.SerializeToString(), content_type=PROTOBUF)


def _refuse(request: web.Request, refusal: Refusal) -> web.Response:
    response = _reply(request, refusal.status(), refusal.answer.http_status)
    if refusal.retry_after:
        response.headers["Retry-After"] = str(refusal.retry_after)
    if refusal.answer is ResponseStatus.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if refusal.answer is ResponseStatus.WRONG_METHOD:
        response.headers["Allow"] = "POST"
    return response
