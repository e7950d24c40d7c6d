"""A proxy on loopback that ends TLS and passes the bytes on, as a load balancer does."""

import asyncio
import ssl
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import trustme


@contextmanager
def tls_proxy(url):
    """Yields the same URL at the proxy."""
    target, started, stopped = urlsplit(url), Future(), Future()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    async def connect(reader, writer):
        with closing(writer), suppress(asyncio.CancelledError):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", target.port)
            await asyncio.gather(copy(reader, to_server), copy(from_server, writer))

    async def serve():
        with closing(await asyncio.start_server(connect, "127.0.0.1", 0, ssl=context)) as server:
            started.set_result(server.sockets[0].getsockname()[1])
            await asyncio.wrap_future(stopped)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, serve())
        try:
            yield target._replace(scheme="https", netloc=f"127.0.0.1:{started.result(30)}").geturl()
        finally:
            stopped.set_result(None)
