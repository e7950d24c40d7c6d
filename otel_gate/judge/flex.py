"""The half-price flex tier: who may wait for it, and when a host's is left alone."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from otel_gate.judge.billing import CallTotals
from otel_gate.judge.errors import Adjusted, JudgeError, Refused, TooLong, Unavailable

TIMEOUT_SECONDS = 900.0
PAUSE_SECONDS = 3600.0

logger = logging.getLogger("otel_gate.judge")


class FlexCalls:
    """The calls made within one `flex_tier()`."""

    def __init__(self, can_wait: Callable[[], bool]) -> None:
        self.can_wait = can_wait
        self.waiting: set[asyncio.Timeout] = set()  # of the flex requests under way
        self.totals: list[CallTotals] = []

    def stop_waiting(self) -> None:
        """The flex requests under way time out now."""
        for deadline in self.waiting:
            if not deadline.expired():
                deadline.reschedule(0)

    @property
    def cost(self) -> float:
        """USD so far. A request that was cancelled counts at its bound."""
        return sum(each.receipt().cost or 0.0 for each in self.totals)


flex_calls: ContextVar[FlexCalls | None] = ContextVar("flex_calls", default=None)


@contextmanager
def flex_tier(can_wait: Callable[[], bool] = lambda: True) -> Iterator[FlexCalls]:
    """Within this, a judge tries its host's flex tier first, for as long as `can_wait` says so."""
    token = flex_calls.set(calls := FlexCalls(can_wait))
    try:
        yield calls
    finally:
        flex_calls.reset(token)


class FlexPause:
    """Keeps one judge on the standard tier for a while."""

    def __init__(self) -> None:
        self._until = 0.0

    @property
    def is_on(self) -> bool:
        return time.monotonic() < self._until

    def start(self, judge: str, why: str) -> None:
        if not self.is_on:
            logger.info("%s uses the standard tier for an hour, as %s", judge, why)
        self._until = time.monotonic() + PAUSE_SECONDS


def was_declined(error: JudgeError) -> bool:
    """The host turned a flex request down at no charge, and may yet serve a standard one."""
    return error.status is not None and not error.billed and not isinstance(error, Adjusted | TooLong | Refused)


def was_too_slow(error: JudgeError) -> bool:
    """We, the host or a gateway between us stopped waiting."""
    return isinstance(error, Unavailable) and (error.billed or error.status == 408)


def was_busy(error: JudgeError) -> bool:
    return isinstance(error, Unavailable) and error.retry_after is not None
