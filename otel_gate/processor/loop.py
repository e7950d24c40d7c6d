"""A background thread that repeats one task."""

import _thread
import threading
from collections.abc import Callable

from opentelemetry import context

from otel_gate.model.pacing import pace_this_thread


class _Round:
    def __init__(self) -> None:
        self.done = threading.Event()
        self.succeeded = False


class Loop:
    """Runs `task`, which must not raise, after each `interval` or when woken."""

    def __init__(self, task: Callable[[], bool], interval: float) -> None:
        self._task, self._interval = task, interval
        self._woken = threading.Event()
        self._next = _Round()
        self.stopped = False

    def start(self) -> None:
        # Not threading.Thread, whose bookkeeping breaks when gevent patches it, or forks, under a running thread.
        _thread.start_new_thread(self._run, ())

    def wake(self) -> None:
        self._woken.set()

    def run_now(self, timeout: float) -> bool:
        """Whether a round that starts after this call succeeds within `timeout` seconds."""
        awaited = self._next
        self._woken.set()
        return not self.stopped and awaited.done.wait(max(timeout, 0)) and awaited.succeeded

    def _run(self) -> None:
        # Our own database and HTTP calls must not become spans in the host's traces.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        pace_this_thread()
        while not self.stopped:
            self._woken.wait(self._interval)
            self._woken.clear()
            current, self._next = self._next, _Round()
            current.succeeded = not self.stopped and self._task()
            current.done.set()
        self._next.done.set()
