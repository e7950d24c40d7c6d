"""Seeded traffic whose true failure rate is known, through the real store and worker. Only the judge is a script."""

import random
import time
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from msgspec.structs import replace
from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.metrics.ledger import Ledger
from otel_gate.model.batch import Batch, ConversationName, StepCount
from otel_gate.model.conversation import State
from otel_gate.model.feedback import Feedback
from otel_gate.ranking import sample
from otel_gate.ranking.failure_rate import FailureRate, failure_rate
from otel_gate.ranking.history import read_history
from otel_gate.ranking.releases import releases
from otel_gate.settings import load_settings
from otel_gate.store import open_queue
from otel_gate.store.totals import HOUR
from otel_gate.worker.loop import Worker
from otel_gate.worker.telemetry import Telemetry
from tests.judge.fakes import FakeApi, Pick
from tests.store.contract import Clock
from tests.store.helpers import TRACE, batch, charge, job, number_in

SERVICES = ("shop", "bank", "clinic")


class Reading(NamedTuple):
    rate: FailureRate
    truth: float

    @property
    def is_covered(self):
        return self.rate.low - 1e-9 <= self.truth <= self.rate.high + 1e-9


class World:
    """A judge's call costs $1, so each hour's budget is a number of calls."""

    def __init__(self, seed, location, api, patch):
        self._dice, self._seed, self._location = random.Random(seed), seed, str(location)
        self._clock, self._api, self._number = Clock(patch), api, 0
        self._at = (time.time() // HOUR - 400) * HOUR
        self._failing, self._truth = set(), Counter()
        self.queue = open_queue(self._settings())
        api.decide = lambda request: Pick(0.05 if number_in(request) in self._failing else 0.95)

    def serve(self, version, count, rate, *, services=SERVICES, budget=0.5, limit=100_000, tells=True, settled=0.2):
        """An hour of each service's traffic. Where risk `tells`, most failures have a high one, and some feedback."""
        dice, self._at = self._dice, self._at + HOUR
        with open_queue(self._settings(queue_limit=limit)) as writer:
            for start in range(0, count, 100):
                jobs, counts, feedback = [], [], []
                for service in services * min(100, count - start):
                    self._number += 1
                    number, fails = self._number, dice.random() < rate
                    self._truth.update({(service, version, fails): 1})
                    name = ConversationName(service, f"{self._seed}-{number}", is_trace=True)
                    count_as = StepCount(f"{number}", service, 0, "OK", version, at=self._at, conversation=name)
                    if not fails and dice.random() < settled:
                        counts.append(count_as)
                        continue
                    is_risky = dice.random() < (0.7 if fails and tells else 0.15)
                    fields = {"service": service, "version": version, "at": self._at}
                    if fails and dice.random() < settled:
                        fields |= {"verdict": "BAD", "state": None}
                    record = replace(job(number, dice.uniform(0.6, 0.75) if is_risky else 0.05, **fields), name=name)
                    self._failing.update([number] * fails)
                    jobs.append(record)
                    counts.append(replace(count_as, step=record.step.id, verdict=record.step.verdict))
                    if fails and tells and dice.random() < 0.3:
                        about = {"trace_id": TRACE, "span_id": record.step.span_id}
                        feedback.append(Feedback(f"feedback-{number}", service, is_negative=True, **about))
                earned = charge(self._number, budget * sum(each.step.state is State.QUEUED for each in jobs))
                writer.put(replace(batch(jobs), counts=[*counts, earned], feedback=feedback))

    def work(self):
        Worker(self._settings(), Telemetry(Ledger(), MeterProvider().get_meter("test"))).run(once=True)
        self._api.requests.clear()

    def expire(self):
        self._clock.run_to(self._clock.days + 10, self.queue)
        self.queue.put(Batch())

    def readings(self):
        """Of each service's releases."""
        found = []
        for each in releases(read_history(self.queue)):
            failed, sound = (self._truth[each.service, each.version, fails] for fails in (True, False))
            assert each.failure_rate.conversations == failed + sound
            found.append(Reading(each.failure_rate, failed / (failed + sound)))
        return found

    def whole(self):
        failed = sum(count for (_, _, fails), count in self._truth.items() if fails)
        return Reading(failure_rate(read_history(self.queue)), failed / self._truth.total())

    def changes(self):
        return [each.change for each in releases(read_history(self.queue)) if each.change]

    def _settings(self, **options):
        judged = {"judge": "jev:house", "judge_price": 1, "prices": {}, "budget": 1}
        return load_settings(queue=self._location, **judged | options)


@contextmanager
def world(seed, folder):
    """In place of a folder, it takes a PostgreSQL queue's URL."""
    with FakeApi() as api, pytest.MonkeyPatch.context() as patch:
        for name, value in api.environment().items():
            patch.setenv(name, value)
        made = World(seed, folder if isinstance(folder, str) else folder / f"{seed}.db", api, patch)
        with made.queue:
            yield made


def troubled(seed, folder, size=100):
    """Three releases: a calm one, one with a burst that is shed, and one that a stopped worker leaves to expire."""
    with world(seed, folder) as w:
        for rate in (0.05, 0.15):
            w.serve("calm", size, rate)
            w.work()
        w.expire()
        w.serve("shed", size, 0.05)
        w.work()
        w.serve("shed", 3 * size, 0.35, limit=3 * size, budget=0.2, tells=False)
        w.work()
        w.expire()
        w.serve("stopped", 2 * size, 0.1)
        w.work()
        w.serve("stopped", size // 5, 0.6)
        w.expire()
        return w.readings(), w.whole()


def identical(seed, folder, count, size=100, rate=0.15):
    """Every other seed judges everything, so that only the traffic's own noise is left."""
    with world(seed, folder) as w:
        for number in range(count):
            w.serve(f"{count - number}", size, rate, budget=2 if seed % 2 else 0.7)
            w.work()
            w.expire()
        return w.changes(), w.readings()


def rising(seed, folder):
    """A service goes from 2% to 17%, and about 200 conversations are sampled from each release.

    Half are drawn, where the worker would draw a tenth at most, and that takes all the money. No cheap signal helps.
    """
    with world(seed, folder) as w, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sample, "chance_of", lambda allowance, cost: 0.5)
        for version, rate in (("b", 0.02), ("a", 0.17)):
            w.serve(version, 400, rate, services=("shop",), tells=False, settled=0)
            w.work()
            w.expire()
        return w.changes(), w.readings()
