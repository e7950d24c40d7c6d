"""Runs the judge's calls, a bounded number at a time, on an event loop of their own."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue

from otel_gate.judge import FormatError, Unavailable
from otel_gate.model.job import Job
from otel_gate.store.records import Result
from otel_gate.worker.panel import Panel

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Lease:
    """A job that this worker holds, and what became of it."""

    key: str
    token: str
    job: Job | None
    reserved: float
    twin: str = ""
    retry: bool = True  # the reservation covers a re-ask and a retry
    failed_before: bool = False
    probe: bool = False  # the one call that tries a failing judge again
    spent: float = 0.0
    seconds: float | None = None
    result: Result | None = None
    outage: Unavailable | None = None
    problem: str | None = None


class Calls:
    def __init__(self, panel: Panel, concurrency: int) -> None:
        self.open = True  # while False, a job that has not started comes back untouched
        self._panel = panel
        self._slots = asyncio.Semaphore(concurrency)
        self._ended: SimpleQueue[Lease] = SimpleQueue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="otel-gate-calls", daemon=True)
        self._thread.start()

    def start(self, lease: Lease, job: Job) -> None:
        def start() -> None:
            task = self._loop.create_task(self._call(lease, job))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._ended.put(lease))

        self._loop.call_soon_threadsafe(start)

    def ended(self, timeout: float) -> list[Lease]:
        """The leases whose calls have ended, waiting up to `timeout` seconds for the first."""
        leases = []
        with suppress(Empty):
            leases.append(self._ended.get(timeout=timeout))
            time.sleep(0.01)  # those that end together share one commit
            while True:
                leases.append(self._ended.get_nowait())
        return leases

    def close(self) -> None:
        """Cut off the calls under way. They still come out of `ended`."""

        async def close() -> None:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            await self._panel.aclose()
            await self._loop.shutdown_asyncgens()

        self.open = False
        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _call(self, lease: Lease, job: Job) -> None:
        async with self._slots:
            if not self.open:
                return
            started = time.perf_counter()
            lease.spent = lease.reserved  # until the call says what it cost
            try:
                final = lease.retry or lease.failed_before
                lease.result = await self._panel.examine(job.evidence, retry=lease.retry, final=final)
                lease.spent, lease.seconds = lease.result.cost, time.perf_counter() - started
            except Unavailable as error:
                self.open = False
                lease.spent, lease.outage = error.cost or 0.0, error
            except FormatError as error:
                lease.spent, lease.problem = error.cost or 0.0, str(error)  # the re-ask waits for the budget
            except Exception as error:
                lease.problem = f"judging raised {type(error).__name__}"  # the message may quote the evidence
                log.warning("job %s: %s", lease.key, lease.problem)
