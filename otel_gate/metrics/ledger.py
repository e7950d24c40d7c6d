"""This process's running totals. The metrics and `check` both read them."""

import os
import threading
from collections import defaultdict
from typing import NamedTuple

# Each counter's labels, in the order that `Ledger.add` takes them.
COUNTERS = {
    "gate.steps": ("service", "gate.verdict", "gate.rule"),
    "gate.production.cost": ("service", "model"),
    "gate.judge.cost": ("service", "basis"),
    "gate.unpriced.calls": ("service", "model", "side"),
    "gate.jobs.lost": ("reason",),
    "gate.judge.outcomes": ("service", "outcome"),
    "gate.judge.audits": ("service", "gate.rule", "agreement"),
    "gate.judge.calls": ("service", "status"),
    "gate.results.sent": ("service", "target", "status"),
}
BASES = ("projected", "ungated", "per_conversation", "actual")
MAX_LABEL_VALUES = 200
MAX_LABEL_LENGTH = 100


class GaugeReading(NamedTuple):
    gauge: str
    labels: dict[str, str]
    value: float


class Ledger:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start from zero, as a forked child must: its parent has reported what it inherited."""
        # Labels each series, so that none is shared by two processes or carried across a restart.
        self.process = os.urandom(6).hex()
        self.readings: list[GaugeReading] = []  # a worker replaces them whole
        self._lock = threading.Lock()
        self._totals: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in COUNTERS}
        self._label_values: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, counter: str, amount: float, *labels: str) -> None:
        totals = self._totals[counter]
        with self._lock:
            if labels not in totals:
                labels = tuple(map(self.bounded, COUNTERS[counter], labels))
            totals[labels] = totals.get(labels, 0) + amount

    def add_lost(self, jobs_by_reason: dict[str, int]) -> None:
        for reason, count in jobs_by_reason.items():
            self.add("gate.jobs.lost", count, reason)

    def series(self, counter: str) -> list[tuple[dict[str, str], float]]:
        with self._lock:
            totals = list(self._totals[counter].items())
        return [(dict(zip(COUNTERS[counter], labels, strict=True)), amount) for labels, amount in totals]

    def total(self, counter: str, **where: str) -> float:
        return sum(amount for labels, amount in self.series(counter) if where.items() <= labels.items())

    def cost_share(self, basis: str) -> float | None:
        """Judge cost over production cost; None while either is unknown."""
        production = self.total("gate.production.cost")
        judge = self.total("gate.judge.cost", basis=basis)
        if not production or (not judge and basis != "actual" and self.total("gate.unpriced.calls", side="judge")):
            return None
        return judge / production

    def bounded(self, label: str, value: str) -> str:
        """Services and models are named by spans, so their number and length need a cap."""
        seen, value = self._label_values[label], value[:MAX_LABEL_LENGTH]
        if len(seen) < MAX_LABEL_VALUES:
            seen.add(value)
        return value if value in seen else "other"
