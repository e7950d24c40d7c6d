"""The failure rate and the BAD rate as gauge readings, for each service and for its latest versions.

Versions are gauges of their own, and not a label on the counters, which queries would then have to add up.
"""

from collections import defaultdict
from collections.abc import Iterator

from otel_gate.metrics.ledger import MAX_LABEL_LENGTH, MAX_LABEL_VALUES, GaugeReading
from otel_gate.ranking.failure_rate import FailureRate, HistoryRow, RateChange, change_between, failure_rate

RECENT_DAYS = 2  # today and yesterday, in UTC, so that the period is never empty
EARLIER_DAYS = 7
MOST_VERSIONS = 5


def readings(rows: list[HistoryRow], today: int) -> list[GaugeReading]:
    """`rows` are oldest first. Old traces in a backlog say nothing about how a service is doing now."""
    by_service = defaultdict[str, list[HistoryRow]](list)
    for row in reversed(rows):
        if not row.backlog:
            by_service[row.service].append(row)
    recent = today - RECENT_DAYS + 1
    return [
        reading
        for service, own in list(by_service.items())[:MAX_LABEL_VALUES]
        for of_part in (_of_service, _of_versions)
        for reading in of_part(own, recent, {"service": service[:MAX_LABEL_LENGTH]})
    ]


def _of_service(rows: list[HistoryRow], recent: int, labels: dict[str, str]) -> Iterator[GaugeReading]:
    now = failure_rate(row for row in rows if row.day >= recent)
    before = failure_rate(row for row in rows if recent - EARLIER_DAYS <= row.day < recent)
    if now.steps:
        yield GaugeReading("gate.failure_rate.steps", labels, now.steps)
        yield from _interval("gate.failure_rate", labels, now)
    if now.caught_share is not None:
        yield GaugeReading("gate.faults.caught_share", labels, now.caught_share)
    if now.steps and before.steps:
        yield from _interval("gate.failure_rate.change", labels, change_between(before, now))


def _of_versions(rows: list[HistoryRow], recent: int, service: dict[str, str]) -> Iterator[GaugeReading]:
    """`rows` are newest first. Only days are stored, so a version is compared with one that began on an earlier day."""
    by_version = defaultdict[str, list[HistoryRow]](list)
    for row in rows:
        by_version[row.version[:MAX_LABEL_LENGTH] or "unknown"].append(row)
    began = {version: own[-1].day for version, own in by_version.items()}
    for version, own in list(by_version.items())[:MOST_VERSIONS]:
        rate, labels = failure_rate(own), service | {"version": version}
        if not rate.steps:
            continue
        yield GaugeReading("gate.version.steps", labels, rate.steps)
        yield GaugeReading("gate.version.bad_rate", labels, rate.bad / rate.steps)
        yield from _interval("gate.version.failure_rate", labels, rate)
        last = max((other for other in began if began[other] < began[version]), key=began.__getitem__, default=None)
        if last and own[0].day >= recent:
            change = change_between(failure_rate(by_version[last]), rate)
            yield from _interval("gate.version.failure_rate.change", labels, change)


def _interval(gauge: str, labels: dict[str, str], value: FailureRate | RateChange) -> Iterator[GaugeReading]:
    for bound, amount in {"estimate": value.estimate, "low": value.low, "high": value.high}.items():
        if amount is not None:
            yield GaugeReading(gauge, labels | {"bound": bound}, amount)
