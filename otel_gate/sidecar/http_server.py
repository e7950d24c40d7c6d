"""OTLP/HTTP, /metrics and /healthz."""

import asyncio
import gzip
import io
import logging
import ssl
import zlib
from collections.abc import Callable
from functools import partial

import prometheus_client
from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf import json_format
from google.protobuf.message import Message

from otel_gate.formats.counting import json_exceeds
from otel_gate.formats.transcode import json_to_protobuf
from otel_gate.model.errors import SettingsError
from otel_gate.serving.listening import Address
from otel_gate.sidecar.admission import Admission
from otel_gate.sidecar.pipeline import Pipeline
from otel_gate.sidecar.protocol import (
    MAX_PARTS,
    MAX_REQUEST_BYTES,
    PROTOBUF,
    SIGNALS,
    TIMEOUT_SECONDS,
    VIA,
    Answer,
    Refusal,
    Signal,
    incomplete,
    too_large,
    too_many,
    undecodable,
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
            cause = getattr(error, "strerror", error)
            raise SettingsError(f"http: cannot listen on {address} ({cause}); choose another with --http") from None
        return Address(*self._runner.addresses[0][:2])

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        headers = request.headers
        try:
            with self._admission.request(signal, headers.get("authorization", ""), headers.get(VIA, "")) as claim:
                body = await self._protobuf_body(signal, request, claim)
                return _reply(request, await self._pipeline.export(signal, body))
        except Refusal as refusal:
            return _refuse(request, refusal)

    async def _protobuf_body(self, signal: Signal, request: web.Request, claim: Callable[[int], None]) -> bytes:
        encoding = request.headers.get("content-encoding", "").strip().lower()
        if request.method != "POST":
            raise Refusal(Answer.WRONG_METHOD, "undecodable", "OTLP requests are sent with POST")
        if request.content_type not in (PROTOBUF, JSON):
            raise Refusal(Answer.WRONG_ENCODING, "undecodable", f"Content-Type must be {PROTOBUF} or {JSON}")
        if encoding not in ("", "identity", "gzip"):
            raise Refusal(Answer.WRONG_ENCODING, "undecodable", "Content-Encoding must be gzip or absent")
        body = await _read(request, claim)
        if encoding == "gzip":
            packed, body = len(body), await self._pipeline.run(_gunzip, body)
            claim(len(body) - packed)
        if request.content_type == JSON and body:
            return await self._pipeline.run(_from_json, signal, body)
        return body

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
        return _refuse(request, Refusal(Answer.NOT_SERVED, "", "send OTLP to /v1/traces, /v1/metrics or /v1/logs"))


async def _read(request: web.Request, claim: Callable[[int], None]) -> bytes:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large()
    chunks, size = [], 0
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while chunk := await request.content.readany():
                if (size := size + len(chunk)) > MAX_REQUEST_BYTES:
                    raise too_large()
                claim(len(chunk))
                chunks.append(chunk)
    except (OSError, web.RequestPayloadError, HttpProcessingError):
        raise incomplete() from None
    return b"".join(chunks)


def _gunzip(packed: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MAX_REQUEST_BYTES + 1)
    except (EOFError, OSError, zlib.error):
        raise undecodable("its gzip is cut short or corrupt") from None
    if len(body) > MAX_REQUEST_BYTES:
        raise too_large()
    return body


def _from_json(signal: Signal, text: bytes) -> bytes:
    if json_exceeds(text, MAX_PARTS):
        raise too_many(MAX_PARTS, "objects and arrays")
    try:
        return json_to_protobuf(text, signal.request)
    except ValueError as error:
        raise undecodable(error) from None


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
    if refusal.answer is Answer.UNAUTHENTICATED:
        response.headers["WWW-Authenticate"] = "Bearer"
    if refusal.answer is Answer.WRONG_METHOD:
        response.headers["Allow"] = "POST"
    return response
