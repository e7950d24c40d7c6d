"""Lets a host's threads run in the middle of our long background work.

Python takes the GIL from a busy thread only after 5 ms, and an event loop has to win it back twice in one turn.
"""

import time
from contextvars import ContextVar

WORK_SECONDS = 0.001
BUSY_SECONDS = 0.004  # a host that kept the GIL this long is computing, and more pauses would only starve us
BACK_OFF_SECONDS = 0.05

_next_pause: ContextVar[float | None] = ContextVar("next_pause", default=None)


def pace_this_thread() -> None:
    _next_pause.set(0.0)


def pause() -> None:
    """Call it often. It does nothing on a thread that is not paced."""
    if (due := _next_pause.get()) is not None and (before := time.monotonic()) >= due:
        time.sleep(1e-5)
        after = time.monotonic()
        _next_pause.set(after + (WORK_SECONDS if after - before < BUSY_SECONDS else BACK_OFF_SECONDS))
