"""Gets the steps of a `multiprocessing` child stored, without touching its signals."""

import sys
import time
from typing import Any

from otel_gate.processor.writer import Writer


def flush_before_the_end(writer: Writer, timeout: float) -> None:
    """Call it once a step has closed: before that, a new process may not know yet that it is a child."""
    multiprocessing = sys.modules.get("multiprocessing")
    if not (multiprocessing and multiprocessing.parent_process()):
        return
    multiprocessing.util.Finalize(None, writer.flush, (timeout,), exitpriority=0)  # a child skips atexit
    if "PoolWorker" not in multiprocessing.current_process().name:
        return

    # `with Pool()` kills its workers as soon as the last result is in, so each result waits for its task's steps.
    queues: Any = sys.modules["multiprocessing.queues"]
    pickler = queues._ForkingPickler

    class FlushingPickler(pickler):  # type: ignore[misc, valid-type]
        try_at = 0.0

        @classmethod
        def dumps(cls, *args: Any) -> Any:
            if writer.is_holding and (started := time.monotonic()) >= cls.try_at and not writer.flush(timeout):
                cls.try_at = started + 10 * (time.monotonic() - started)  # a failing queue gets a tenth of our time
            return pickler.dumps(*args)

    queues._ForkingPickler = FlushingPickler
