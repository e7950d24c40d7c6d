"""A backlog is old traces that `check` has stored. To the store it is a service of its own, named after the live one.

So it has its own budget, limits and retention, and can neither raise a live service's cap nor push out its jobs.
"""

from collections.abc import Collection

from msgspec.structs import replace

from otel_gate.model.batch import Batch

_MARK = " (backlog)"


def is_backlog(service: str) -> bool:
    return service.endswith(_MARK)


def backlog_of(service: str) -> str:
    return live_name(service) + _MARK


def live_name(service: str) -> str:
    return service.removesuffix(_MARK)


def with_backlogs(services: Collection[str] | None) -> list[str] | None:
    """What a person means by these names. None is every service."""
    return sorted({*services, *map(backlog_of, services)}) if services else None


def sharing_a_budget(services: Collection[str]) -> list[str]:
    """Backlogs and live services never spend together. Given both, this is the live ones."""
    return [service for service in services if not is_backlog(service)] or list(services)


def as_backlog(batch: Batch) -> Batch:
    return Batch(
        [replace(s, name=replace(s.name, service=backlog_of(s.name.service))) for s in batch.sightings],
        [replace(tally, service=backlog_of(tally.service)) for tally in batch.tallies],
        [replace(news, service=backlog_of(news.service)) for news in batch.news],
        batch.size,
    )
