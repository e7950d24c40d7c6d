"""Decides which requests are let in, and accounts for those that are turned away."""

import asyncio
import logging
import secrets
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from otel_gate.serving.headers import has_bearer
from otel_gate.sidecar.protocol import TRACES, Refusal, ReserveBytes, ResponseStatus, Signal

MAX_BYTES_IN_FLIGHT = 128 << 20
_REQUEST_OVERHEAD = 128 << 10  # so that small requests are bounded too: 1,024 at once
_QUIET_SECONDS = 300

log = logging.getLogger(__name__)


class Admission:
    """Used on the event loop only."""

    def __init__(self, token: str | None, count_refusal: Callable[[str], None]) -> None:
        self.id = secrets.token_hex(8)
        self.draining = False
        self._token = token
        self._count_refusal = count_refusal
        self._held = 0
        self._last_seen: dict[str, float] = {}

    def authenticate(self, authorization: str) -> None:
        if self._token and not has_bearer(authorization, self._token):
            raise Refusal(ResponseStatus.UNAUTHENTICATED, "token", "the bearer token is missing or wrong")

    @contextmanager
    def request(self, signal: Signal, authorization: str, via: str) -> Iterator[ReserveBytes]:
        """Admit a request, and give the function with which it claims room for its bytes. Raises only Refusal."""
        claimed = 0

        def claim(size: int) -> None:
            nonlocal claimed
            if self._held + size > MAX_BYTES_IN_FLIGHT:
                raise Refusal(ResponseStatus.RETRY, "overload", "too much is in flight", retry_after=1)
            claimed += size
            self._held += size

        try:
            if via == self.id:
                raise Refusal(ResponseStatus.RETRY, "loop", "the forward address leads back to this gate")
            self.authenticate(authorization)
            # The gate's own last metrics and evaluation events may be addressed to this very port.
            if self.draining and signal is TRACES:
                raise Refusal(ResponseStatus.RETRY, "stopping", "the gate is stopping")
            claim(_REQUEST_OVERHEAD)
            yield claim
        except Refusal as refusal:
            self._record(signal, refusal)
            raise
        except Exception as error:
            # A 500 would make the sender drop the batch. The error's own text might quote a span.
            place = traceback.extract_tb(error.__traceback__)[-1]
            failure = Refusal(
                ResponseStatus.RETRY, "internal", f"{type(error).__name__} in {place.name}, line {place.lineno}"
            )
            self._record(signal, failure)
            raise failure from None
        finally:
            self._held -= claimed

    async def drain(self, seconds: float) -> None:
        """Admit no more spans, and wait for the requests in flight."""
        self.draining = True
        deadline = time.monotonic() + seconds
        while self._held and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    def _record(self, signal: Signal, refusal: Refusal) -> None:
        """Count every refusal, and log a cause once for as long as it lasts."""
        self._count_refusal(refusal.reason)
        line, now = f"refusing {signal.name}: {refusal}", time.monotonic()
        if line not in self._last_seen or now - self._last_seen[line] > _QUIET_SECONDS:
            log.warning("%s%s", line, " (senders are asked to retry)" if refusal.answer is ResponseStatus.RETRY else "")
            self._last_seen = {seen: at for seen, at in self._last_seen.items() if now - at <= _QUIET_SECONDS}
        self._last_seen[line] = now
