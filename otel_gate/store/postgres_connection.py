"""A connection to PostgreSQL that gives up on a silent server, and that is safe to have open across a fork.

libpq and OpenSSL take locks of their own while Python runs other threads. A child that is forked just then inherits
a lock that nobody will free, and hangs when it connects. So a fork waits for any call into libpq to return. It does
not wait for the server, since those calls never do: psycopg waits for the socket between them.
"""

import _thread
import os
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Self

import psycopg
from psycopg import generators, waiting

from otel_gate.store.database import T

REPLY_SECONDS = 20.0
FORK_SECONDS = 5.0  # a call can still block, on a file or on Kerberos, and the host's fork matters more
_INTERVAL_SECONDS = 0.1  # between checks for Ctrl-C

_in_libpq = _thread.RLock()  # gevent patches threading.RLock into one that can miss a release on another thread


class Connection(psycopg.Connection[Any]):
    is_used = False  # a transaction has begun on it before
    reply_seconds: float | None = REPLY_SECONDS

    @classmethod
    def _connect_attempt(cls, conninfo: str, *, timeout: float) -> Self:
        """psycopg's own does the whole handshake in one call, waits included."""
        return cls(waiting.wait_conn(_between_forks(generators.connect(conninfo)), _INTERVAL_SECONDS, timeout))

    def wait(self, gen: Any, interval: float = _INTERVAL_SECONDS, timeout: float | None = None) -> Any:
        """libpq has no timeout for a server that has stopped answering."""
        return super().wait(_between_forks(gen), interval, timeout or self.reply_seconds)

    def close(self) -> None:
        with _in_libpq:
            super().close()


def _between_forks(steps: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
    """The same steps, each under the lock. psycopg's generators yield whenever they need the socket."""
    ready = None
    try:
        while True:
            with _in_libpq:
                awaited = steps.send(ready)
            ready = yield awaited
    except StopIteration as end:
        result: T = end.value
        return result
    except GeneratorExit:
        with _in_libpq:
            steps.close()
        raise


def _in_parent() -> None:
    with suppress(RuntimeError):  # the fork went ahead without it
        _in_libpq.release()


def _in_child() -> None:
    global _in_libpq
    _in_libpq = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _in_libpq.acquire(timeout=FORK_SECONDS), after_in_parent=_in_parent, after_in_child=_in_child
    )
