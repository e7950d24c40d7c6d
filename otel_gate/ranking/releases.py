"""Each service's releases in the order in which they began, and how each compares with the one before."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from otel_gate.ranking.failure_rate import Change, FailureRate, RateChange, change_between, failure_rate
from otel_gate.ranking.history import HistoryRow
from otel_gate.store.search import EVERYTHING, Filter


class Release(Struct):
    service: str
    version: str
    since: float  # its first step, by the spans' clock
    failure_rate: FailureRate
    before: str | None = None  # the version that it is compared with
    change: Change | None = None  # None for the first
    difference: RateChange | None = None


def releases(rows: list[HistoryRow], wanted: Filter = EVERYTHING) -> list[Release]:
    """Oldest first. Give it the whole history, as a filter must change neither the order nor what is compared.

    A release that has no conversation in the wanted period is left out, and its successor is set beside all its days.
    """
    by_release = defaultdict[tuple[float, str, str], list[HistoryRow]](list)
    for row in rows:
        if row.version and row.groups:
            by_release[row.began, row.service, row.version].append(row)
    period, found, latest = replace(wanted, version=None), [], dict[str, Release]()
    for (since, service, version), own in sorted(by_release.items()):
        within = [row for row in own if period.covers(row.day, version)]
        release = Release(service, version, since, failure_rate(within or own, version))
        if before := latest.get(service):
            release.before = before.version
            release.change, release.difference = change_between(before.failure_rate, release.failure_rate)
        latest[service] = release
        if within and wanted.version in (None, version):
            found.append(release)
    return found
