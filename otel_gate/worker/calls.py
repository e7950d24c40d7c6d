"""Runs the judge's calls, a bounded number at a time, on an event loop of their own."""

import asyncio
import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from otel_gate.judge import FormatError, Unavailable
from otel_gate.model.conversation import Conversation, Result, StoredStep
from otel_gate.store.leases import Bid
from otel_gate.worker.panel import Panel

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Call:
    """One call about some of a conversation's jobs, and what became of it."""

    conversation: Conversation
    jobs: list[StoredStep]  # in the order in which the evidence numbers them
    bid: Bid
    state: dict[str, Any] = field(default_factory=dict)
    token: str = ""  # of its lease
    retry: bool = True  # the reservation covers a re-ask and a retry
    probe: bool = False  # the one call that tries a failing judge again
    spent: float = 0.0
    seconds: float | None = None
    results: list[Result] = field(default_factory=list)  # one for each job, or none
    outage: Unavailable | None = None
    problem: str | None = None


class Calls:
    def __init__(self, panel: Panel, concurrency: int) -> None:
        self.open = True  # while False, a call that has not started comes back untouched
        self._panel = panel
        self._slots = asyncio.Semaphore(concurrency)
        self._ended: SimpleQueue[Call] = SimpleQueue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="otel-gate-calls", daemon=True)
        self._thread.start()

    def start(self, call: Call) -> None:
        def start() -> None:
            task = self._loop.create_task(self._call(call))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._ended.put(call))

        self._loop.call_soon_threadsafe(start)

    def ended(self, timeout: float) -> list[Call]:
        """The calls that have ended, waiting up to `timeout` seconds for the first."""
        ended = []
        with suppress(Empty):
            ended.append(self._ended.get(timeout=timeout))
            time.sleep(min(timeout, 0.01))  # those that end together share one commit
            while True:
                ended.append(self._ended.get_nowait())
        return ended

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

    async def _call(self, call: Call) -> None:
        async with self._slots:
            if not self.open:
                return
            started = time.perf_counter()
            call.spent = call.bid.usd  # until the call says what it cost
            try:
                final = call.retry or any(job.failures for job in call.jobs)
                call.results = await self._panel.examine(call.state, len(call.jobs), retry=call.retry, final=final)
                call.spent, call.seconds = sum(result.cost for result in call.results), time.perf_counter() - started
            except Unavailable as error:
                self.open = False
                call.spent, call.outage = error.cost or 0.0, error
            except FormatError as error:
                call.spent, call.problem = error.cost or 0.0, str(error)  # the re-ask waits for the budget
            except Exception as error:
                call.problem = f"judging raised {type(error).__name__}"  # the message may quote the evidence
                log.warning("job %s: %s", call.jobs[0].key, call.problem)
