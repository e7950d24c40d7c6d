"""Runs coroutines for blocking callers, on one loop so that connections are reused."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(coroutine, _loop())
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C, the request must not carry on


def _loop() -> asyncio.AbstractEventLoop:
    global _running
    with _lock:
        if _running is None or not _running[1].is_alive():  # a fork leaves the thread behind
            loop = asyncio.new_event_loop()
            _running = loop, threading.Thread(target=loop.run_forever, name="otel-gate-judge", daemon=True)
            _running[1].start()
        return _running[0]
