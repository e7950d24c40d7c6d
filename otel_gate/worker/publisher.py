"""The part of a worker that needs no judge: it sends results, labels and news on, and keeps the gauges fresh.

It has threads and connections of its own, so that judging never waits for it.
"""

import threading
import time
from functools import partial

from opentelemetry.sdk.resources import Resource

from otel_gate.judge.untraced import untraced
from otel_gate.metrics.ledger import Ledger
from otel_gate.model.errors import SettingsError
from otel_gate.publish import open_tools
from otel_gate.publish.events import Events
from otel_gate.publish.result_sender import ResultSender
from otel_gate.publish.target import Target
from otel_gate.ranking.history import read_history
from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue
from otel_gate.store.scope import EVERY_SERVICE, Scope
from otel_gate.store.totals import DAY
from otel_gate.worker.notifier import Notifier
from otel_gate.worker.problem_gauges import problem_readings
from otel_gate.worker.quality import readings

REFRESH_SECONDS = (1, 2, 4, 8, 15)  # and then every 30: a service's first steps should show soon


class Publisher:
    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        resource: Resource | None = None,
        scope: Scope = EVERY_SERVICE,
    ) -> None:
        if settings.queue is None:
            setting = settings.worker_setting or "a worker"
            raise SettingsError(f"{setting} needs a queue: an SQLite file or a postgresql:// URL")
        self._settings, self._ledger, self._scope = settings, ledger, scope
        self.tools = [self._sender(tool) for tool in open_tools(settings.results_to)]
        self._senders = [*self.tools, self._sender(Events(resource))]
        self.notifier = Notifier(settings, scope, partial(self._count, Notifier.name)) if settings.notify_url else None
        self._finishing = threading.Event()
        self._gauges = threading.Thread(target=self._keep_gauges_fresh, name="otel-gate-quality", daemon=True)

    def start(self, news_at_end: bool = False) -> None:
        """A run that will end by itself keeps its `news_at_end`, when the counts are whole."""
        if self.notifier and not news_at_end:
            self.notifier.start()
        self._gauges.start()
        for sender in self._senders:
            sender.start()

    def finish(self, timeout: float, linger: float = 0.0) -> None:
        """Send what is due and read the gauges once more. `linger` is how long to wait for a span or a failing tool."""
        self._finishing.set()
        if self.notifier:
            self.notifier.finish(timeout)
        for sender in self._senders:
            sender.finish(timeout, linger)
        if self._gauges.is_alive():
            self._gauges.join(min(timeout, 10))
        for sender in self._senders:
            sender.join()
        if self.notifier:
            self.notifier.join()

    def cut_short(self, timeout: float) -> None:
        """Safe from a signal handler."""
        for sender in self._senders:
            sender.cut_short(timeout)
        if self.notifier:
            self.notifier.cut_short(timeout)

    def _sender(self, target: Target) -> ResultSender:
        return ResultSender(target, self._settings, self._scope, partial(self._count, target.name))

    def _count(self, target: str, service: str, status: str) -> None:
        self._ledger.add("gate.results.sent", 1, service, target, status)

    def _keep_gauges_fresh(self) -> None:
        pauses, is_last = iter(REFRESH_SECONDS), False
        with untraced():
            while not is_last:
                is_last = self._finishing.wait(next(pauses, 30))
                try:
                    with open_queue(self._settings, "write", self._scope) as queue:
                        live = queue.within(self._scope._replace(backlog=False))
                        of_problems = live.read(partial(problem_readings, services=live.services()))
                        self._ledger.readings = readings(read_history(live), int(time.time() // DAY)) + of_problems
                except QueueError:
                    self._ledger.readings = []
