import asyncio
import http.client
import threading
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from aiohttp.test_utils import TestServer

from otel_gate.review.server import app_of
from otel_gate.review.site import Site
from otel_gate.settings import Settings
from otel_gate.store import open_queue


@pytest.fixture
def queue(tmp_path):
    with open_queue(Settings(queue=str(tmp_path / "queue.db"))) as queue:
        yield queue


@pytest.fixture
def serve(queue):
    """Starts the real server on loopback, and returns a function that makes one request of it."""
    loop, servers, sites = asyncio.new_event_loop(), [], []
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def serve(**settings):
        sites.append(Site(Settings(**{"queue": queue.name} | settings)))
        servers.append(server := TestServer(app_of(sites[-1], "sesame")))
        asyncio.run_coroutine_threadsafe(server.start_server(), loop).result()

        def request(path, form=None, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            headers = {"Content-Type": "application/x-www-form-urlencoded", "Authorization": "Bearer sesame"} | headers
            connection.request("GET" if form is None else "POST", path, urlencode(form or {}), headers)
            reply = connection.getresponse()
            text = reply.read().decode().rpartition("</style>")[2]
            connection.close()
            return SimpleNamespace(status=reply.status, text=text, headers=reply.headers, to=reply.headers["Location"])

        request.port = server.port
        return request

    yield serve
    for server in servers:
        asyncio.run_coroutine_threadsafe(server.close(), loop).result()
    for site in sites:
        site.close()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def visit(serve):
    return serve()
