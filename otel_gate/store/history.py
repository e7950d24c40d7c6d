"""Sums by day and service version, from which the failure rate is estimated. They outlive the conversations.

Jobs fall in two groups: "uncertain", and "audit" for OK steps that were queued at random. For each, the sums over
the conversations that were drawn at random are weighted by 1 / chance, and include the squares that a variance needs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator

from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.store.backend import Transaction

DAY = 86400
KEPT_DAYS = 90  # from a day's last change

Sums = defaultdict[tuple[int, str, str], float]  # by day, version and name

_GROUPS = {"UNCERTAIN": "uncertain", "OK": "audit"}
_OLDEST_DAYS = 3650


def day_of(span_time: float, arrival: float) -> int:
    """A step belongs to the day of its span, unless that span has no credible time."""
    return int((span_time if arrival - _OLDEST_DAYS * DAY < span_time < arrival + DAY else arrival) // DAY)


def sums_of(conversation: Conversation) -> Sums:
    """What its jobs and labels add. The counts of all steps are added as they arrive."""
    sums, cohorts = Sums(float), defaultdict[tuple[int, str, str], list[StoredStep]](list)
    for step in conversation.steps:
        day = day_of(step.at, step.created)
        if step.verdict == "BAD":
            sums[day, step.version, "bad_cleared"] += bool(step.label and step.label.outcome == "pass")
        elif not conversation.migrated:  # format 1 did not count the steps around its jobs
            cohorts[day, step.version, _GROUPS[step.verdict]].append(step)
    for (day, version, group), jobs in cohorts.items():
        answered = sum(bool(job.label or (job.result and not job.result.error)) for job in jobs)
        failed = sum(job.outcome == "fail" for job in jobs)
        own: dict[str, float] = {"jobs": len(jobs), "answered": answered, "failed": failed, "failed2": failed**2}
        if conversation.drawn and answered:
            n, y = answered / conversation.chance, failed / conversation.chance
            own |= {"drawn": 1, "drawn_jobs": answered, "n": n, "y": y, "nn": n * n, "ny": n * y, "yy": y * y}
        for name, amount in own.items():
            sums[day, version, f"{group}.{name}"] += amount
    return sums


def add(tx: Transaction, service: str, day: int, version: str, name: str, amount: float) -> None:
    if amount:
        tx.additions[f"history/{day}/{service}", f"{name}/{version}"] += amount
        tx.entries[f"days/{service}", str(day)] = tx.now // DAY * DAY


def read(tx: Transaction, services: Collection[str]) -> Iterator[tuple[str, int, str, str, float]]:
    """Each sum, after its service, day, version and name."""
    days = [(service, day) for service in services for _, day in tx.range([f"days/{service}"], _OLDEST_DAYS)]
    for (service, day), sums in zip(days, tx.counters([f"history/{d}/{s}" for s, d in days]), strict=True):
        for field, amount in sums.items():
            name, _, version = field.partition("/")
            yield service, int(day), version, name, amount


def forget_before(tx: Transaction, trusted_now: float, services: Collection[str]) -> None:
    for service in services:
        for _, day in tx.range([f"days/{service}"], 100, high=trusted_now - KEPT_DAYS * DAY):
            tx.entries[f"days/{service}", day] = None
            tx.cleared.add(f"history/{day}/{service}")
