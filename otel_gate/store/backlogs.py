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
        [replace(s, name=replace(s.name, service=backlog_of(s.name.service))) for s in batch.records],
        [replace(count, service=backlog_of(count.service)) for count in batch.counts],
        [replace(update, service=backlog_of(update.service)) for update in batch.updates],
        batch.size,
    )
