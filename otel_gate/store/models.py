"""What has been learned for each service. These records never expire. A backlog shares its live service's."""

import logging
from collections.abc import Collection

import msgspec
from msgspec import Struct

from otel_gate.store import leases
from otel_gate.store.backend import Transaction, encode
from otel_gate.store.backlogs import live_name, with_backlogs
from otel_gate.store.indexes import LINE
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.shelf import Shelf
from otel_gate.triage.risk.model import ServiceWeights

# Learning is due when the answers have grown by a quarter, but by no fewer and no more than these.
FEWEST_NEW, MOST_NEW = 100, 5_000
CLAIM_SECONDS = 1800
_ANSWERS = ("outcome/pass", "outcome/fail", "labels")

log = logging.getLogger(__name__)


class Progress(Struct):
    answers: int = 0  # how many results and labels there had ever been, at the last attempt
    edition: int = 0  # of the stored model; 0 while there is none
    claimed_until: float = 0.0


def editions(queue: Queue, services: Collection[str]) -> dict[str, int]:
    return queue.read(lambda tx, _: {name: each.edition for name, each in _progress(tx, services).items()})


def read_model(queue: Queue, service: str) -> ServiceWeights | None:
    [record] = queue.read(lambda tx, _: tx.get([f"model/{service}"]))
    try:
        return msgspec.json.decode(record, type=ServiceWeights) if record else None
    except (ValueError, RecursionError):
        log.warning("the queue's risk model for %s is damaged, and is not used", service)
        return None


def answers_so_far(queue: Queue, service: str) -> int:
    return queue.read(lambda tx, _: _answers(tx, service))


def record_attempt(queue: Queue, service: str, answers: int, adopted: ServiceWeights | None) -> None:
    def record(shelved: Shelf) -> None:
        edition = _progress(shelved.tx, [service])[service].edition + (adopted is not None)
        shelved.tx.records[f"learning/{service}"] = encode(Progress(answers, edition))
        if adopted is not None:
            shelved.tx.records[f"model/{service}"] = encode(adopted)

    queue.write(record)
    if adopted is not None:
        _rank_afresh(queue, service)


def claim_due(queue: Queue) -> str | None:
    """A service for which learning is due. No other worker gets it until the attempt ends or the claim lapses."""

    def due(tx: Transaction, services: Collection[str]) -> list[tuple[str, Progress]]:
        return [each for each in _progress(tx, services).items() if _is_due(tx, *each)]

    def claim(shelved: Shelf) -> str | None:
        for service, progress in due(shelved.tx, candidates):
            progress.claimed_until = shelved.tx.now + CLAIM_SECONDS
            shelved.tx.records[f"learning/{service}"] = encode(progress)
            return service
        return None

    candidates = [service for service, _ in queue.read(lambda tx, names: due(tx, {*map(live_name, names)}))]
    return queue.write(claim) if candidates else None


def release(queue: Queue, service: str) -> None:
    def release(shelved: Shelf) -> None:
        progress = _progress(shelved.tx, [service])[service]
        shelved.tx.records[f"learning/{service}"] = encode(Progress(progress.answers, progress.edition))

    queue.write(release)


def _rank_afresh(queue: Queue, service: str) -> None:
    """Risks from two models cannot be compared, so those in line go back to be ranked."""
    lines = [f"{LINE}/{name}" for name in with_backlogs([service]) or ()]
    keys = [key for _, key in queue.read(lambda tx, _: tx.range(lines, 2**31))]
    for start in range(0, len(keys), PAGE):
        queue.update(keys[start : start + PAGE], leases.rank_again)


def _is_due(tx: Transaction, service: str, progress: Progress) -> bool:
    wanted = min(max(progress.answers // 4, FEWEST_NEW), MOST_NEW)
    return progress.claimed_until <= tx.now and _answers(tx, service) >= progress.answers + wanted


def _answers(tx: Transaction, service: str) -> int:
    groups = tx.counters([f"counts/{name}" for name in with_backlogs([service]) or ()])
    return round(sum(group.get(name, 0) for group in groups for name in _ANSWERS))


def _progress(tx: Transaction, services: Collection[str]) -> dict[str, Progress]:
    records = zip(services, tx.get([f"learning/{service}" for service in services]), strict=True)
    return {name: msgspec.json.decode(record, type=Progress) if record else Progress() for name, record in records}
