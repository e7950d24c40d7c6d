"""The judge's worker. See docs/worker.md."""

import logging
import sys
import threading
import time

from opentelemetry.metrics import Meter
from opentelemetry.sdk.resources import Resource

from otel_gate.metrics.ledger import Ledger
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.settings import Settings
from otel_gate.store.scope import EVERY_SERVICE, Scope
from otel_gate.worker.finder import ProblemFinder
from otel_gate.worker.loop import Worker
from otel_gate.worker.publisher import Publisher
from otel_gate.worker.telemetry import Telemetry


class BackgroundWorker:
    """A worker on threads of its own. Making one checks its settings and the judge's price, and sends nothing."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        meter: Meter,
        resource: Resource | None = None,
        scope: Scope = EVERY_SERVICE,
    ) -> None:
        # As a greenlet, our event loop would take over the host's thread, and live on after a fork with our sockets.
        if (monkey := sys.modules.get("gevent.monkey")) and monkey.is_module_patched("threading"):
            setting = settings.worker_setting
            raise SettingsError(f"{setting}: a gevent process cannot run the worker; run `otel-gate work` beside it")
        telemetry = Telemetry(ledger, meter)
        self._finder = ProblemFinder(settings, telemetry, scope)
        self._worker = Worker(settings, telemetry, scope, self._finder) if settings.judge else None
        self._publisher = Publisher(settings, ledger, resource, scope)
        self._thread = threading.Thread(target=self._judge, name="otel-gate-worker", daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._finder.start()
        self._publisher.start()

    def stop(self, timeout_seconds: float, finish_seconds: float = 0.0) -> None:
        """Let calls under way finish for most of the timeout. Jobs without a result go back to the queue."""
        deadline = time.monotonic() + timeout_seconds
        self._finder.stop(0.7 * timeout_seconds)
        if self._worker:
            self._worker.stop(0.7 * timeout_seconds, finish_seconds)
        if self._thread.is_alive():
            self._thread.join(timeout_seconds)
        self._finder.join()
        self._publisher.finish(max(0.0, deadline - time.monotonic()))

    def _judge(self) -> None:
        try:
            if self._worker:
                self._worker.run()
        except GateError as error:
            logging.getLogger(__name__).error("%s", error)
