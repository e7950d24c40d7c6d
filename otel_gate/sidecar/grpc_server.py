"""OTLP/gRPC."""

import asyncio
from functools import partial

import grpc

from otel_gate.model.errors import SettingsError
from otel_gate.serving.listening import Address
from otel_gate.sidecar.admission import Admission
from otel_gate.sidecar.pipeline import Pipeline
from otel_gate.sidecar.protocol import (
    MAX_REQUEST_BYTES,
    SIGNALS,
    STATUS_DETAILS,
    TIMEOUT_SECONDS,
    VIA,
    Answer,
    Refusal,
    Signal,
    incomplete,
    too_large,
)

_CONCURRENT_READS = 4  # gRPC tells a message's size only once all of it is in memory
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.http2.bdp_probe", 0),  # or each call that waits its turn would be buffered by the megabyte
    ("grpc.so_reuseport", 0),  # or a second gate on the port would silently take half of each run
]


class GrpcServer:
    def __init__(self, admission: Admission, pipeline: Pipeline) -> None:
        self._admission, self._pipeline = admission, pipeline
        self._reading = asyncio.Semaphore(_CONCURRENT_READS)
        # On the wire a unary call is a stream of one message. As a stream, it is read only after it is admitted.
        handlers = [
            grpc.method_handlers_generic_handler(
                signal.service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, signal))}
            )
            for signal in SIGNALS
        ]
        self._server = grpc.aio.server(handlers=handlers, options=_OPTIONS)

    async def start(self, address: Address, credentials: grpc.ServerCredentials | None) -> Address:
        try:
            if credentials:
                port = self._server.add_secure_port(str(address), credentials)
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise SettingsError(f"grpc: cannot listen on {address}; choose another with --grpc") from None
        await self._server.start()
        return Address(address.host, port)

    async def stop(self) -> None:
        await self._server.stop(1)

    async def _export(self, signal: Signal, _: object, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        # A sender that gives up cancels this call. Its work goes on, and so must its claim on memory.
        outcome = await asyncio.shield(self._outcome(signal, context))
        if isinstance(outcome, Refusal):
            status = outcome.status()
            await context.abort(
                outcome.answer.grpc_code, status.message, ((STATUS_DETAILS, status.SerializeToString()),)
            )
        return outcome

    async def _outcome(self, signal: Signal, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes | Refusal:
        headers = {key: str(value) for key, value in context.invocation_metadata() or ()}
        try:
            with self._admission.request(signal, headers.get("authorization", ""), headers.get(VIA, "")) as claim:
                body = await self._read(context)
                claim(len(body))
                return (await self._pipeline.export(signal, body)).SerializeToString()
        except Refusal as refusal:
            # Without its traceback, whose frames hold the body in a cycle.
            return refusal.with_traceback(None)

    async def _read(self, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self._reading:
                body: object = await context.read()
        except (TimeoutError, grpc.aio.BaseError, asyncio.InvalidStateError):
            raise incomplete() from None
        if not isinstance(body, bytes):
            # gRPC has ended the call itself, and does not say which of the two it was.
            raise Refusal(Answer.TOO_LARGE, "incomplete", "a gRPC message was too large, or its sender gave up")
        if len(body) > MAX_REQUEST_BYTES:
            raise too_large()
        return body
