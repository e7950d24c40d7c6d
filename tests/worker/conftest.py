import pytest
from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.metrics.ledger import Ledger
from otel_gate.settings import load_settings
from otel_gate.store import open_queue
from otel_gate.store.scope import Scope
from otel_gate.worker import outage
from otel_gate.worker.loop import Worker
from otel_gate.worker.telemetry import Telemetry
from tests.store.helpers import batch, charge


@pytest.fixture
def api(api, monkeypatch):
    monkeypatch.setattr(outage, "FIRST_PAUSE", 0.01)
    return api


@pytest.fixture
def queue(tmp_path):
    """Production has cost $1000, so the default budget allows $250."""
    with open_queue(load_settings(queue=tmp_path / "queue.db")) as queue:
        queue.put(batch([], [charge(0, 1000)]))
        yield queue


@pytest.fixture
def ledger():
    return Ledger()


@pytest.fixture
def settings(api, queue):
    """Each request to any judge costs $1."""
    return lambda **options: load_settings(
        **{"queue": queue.name, "judge": "jev:house", "judge_price": 1, "prices": {}} | options
    )


@pytest.fixture
def work(settings, ledger):
    """Runs a worker once."""

    def work(services=None, **options):
        worker = Worker(settings(**options), Telemetry(ledger, MeterProvider().get_meter("test")), Scope(services))
        worker.run(once=True)
        return worker

    return work
