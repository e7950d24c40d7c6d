"""Commits the jobs of concurrent requests to the queue together."""

import asyncio
import logging
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from otel_gate.metrics.ledger import Ledger
from otel_gate.model.batch import Batch
from otel_gate.model.log_record import WaitingRow
from otel_gate.settings import Settings
from otel_gate.sidecar.protocol import Refusal, ResponseStatus
from otel_gate.store import QueueError, QueueSettingError, open_queue, waiting
from otel_gate.store.database import Transaction
from otel_gate.store.queue import Queue

_PATIENCE_SECONDS = 2
_TRANSACTION_BYTES = 4 << 20  # a larger one would keep the worker from the queue, and take several times its size
_RESTORED_BYTES = 24_000_000

log = logging.getLogger(__name__)


class Commits:
    """While one commit is being written, the requests that arrive share the next, and so its sync to disk."""

    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self._settings, self._ledger = settings, ledger
        self._writing = asyncio.Lock()
        self._next: asyncio.Task[str | None] | None = None
        self._batches = [Batch()]
        self._queue: Queue | None = None
        self._counter = ThreadPoolExecutor(1)
        self._count: Future[tuple[int, float]] | None = None
        self._upgrading = asyncio.create_task(self._upgrade())
        try:
            self._queue = open_queue(settings, wait=False)
        except QueueSettingError:
            raise
        except QueueError as error:
            # Spans must flow even so; each commit tries again.
            log.warning("the queue is not available yet: %s", error)

    def add(self, batches: list[Batch]) -> "asyncio.Task[str | None]":
        """Start committing. Pass the result to `committed`."""
        for batch in batches:
            if self._batches[-1] and self._batches[-1].size + batch.size > _TRANSACTION_BYTES:
                self._batches.append(Batch())
            self._batches[-1].extend(batch)
        self._next = self._next or asyncio.create_task(self._write())
        return self._next

    @staticmethod
    async def committed(commit: "asyncio.Task[str | None]") -> None:
        if (failure := await asyncio.shield(commit)) is not None:
            raise Refusal(ResponseStatus.RETRY, "queue", f"cannot write to the queue: {failure}")

    async def waiting_rows(self, steps: Collection[str] | None) -> list[WaitingRow]:
        """The rows of those `steps` that now have both a span and a record. With None, the newest of any step."""

        def read(tx: Transaction) -> list[WaitingRow]:
            return waiting.newest(tx, _RESTORED_BYTES) if steps is None else waiting.pairs(tx, steps)

        try:
            return await asyncio.to_thread(self._queue.read, read) if self._queue else []
        except QueueError as error:
            raise Refusal(ResponseStatus.RETRY, "queue", f"cannot read the queue: {error}") from None

    def waiting(self) -> tuple[int, float] | None:
        """A queue that hangs must not take the other metrics with it."""
        if self._queue and (self._count is None or self._count.done()):
            self._count = self._counter.submit(self._queue.waiting)
        try:
            return self._count.result(_PATIENCE_SECONDS) if self._count else None
        except (QueueError, TimeoutError):
            return None

    def close(self) -> None:
        self._upgrading.cancel()
        if self._queue:
            self._queue.close()

    async def _upgrade(self) -> None:
        """A file of an older format takes new steps meanwhile."""
        while True:
            with suppress(QueueError):  # the commits report it
                if queue := self._queue:
                    while await asyncio.to_thread(queue.upgrade_some):
                        pass
                    return
            await asyncio.sleep(_PATIENCE_SECONDS)

    async def _write(self) -> str | None:
        async with self._writing:
            batches, self._batches, self._next = self._batches, [Batch()], None
            try:
                await asyncio.to_thread(self._put, batches)
            except QueueError as error:
                return str(error)
            return None

    def _put(self, batches: list[Batch]) -> None:
        self._queue = self._queue or open_queue(self._settings, wait=False)
        for batch in batches:
            self._ledger.add_lost(self._queue.put(batch))
