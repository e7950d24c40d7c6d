"""Keeping the queue within its retention and its size. Each sweep is bounded, and says if more is left."""

from collections import Counter
from collections.abc import Collection, Mapping

import msgspec
from msgspec import Struct

from otel_gate.model.conversation import SAMPLE_SHARE, Conversation, State, StoredStep
from otel_gate.settings import Settings
from otel_gate.store import indexes, leases
from otel_gate.store.backend import Transaction, encode
from otel_gate.store.indexes import EXPIRY, SAMPLE, SETTLED, SPARE, UNJUDGED_STATES
from otel_gate.store.shelf import Shelf

SWEEP = 200  # conversations
CONVERSATION_BYTES_A_MEGABYTE = 900_000  # the rest is for the ledger and the resend window
MAX_SERVICES = 100_000
JUMP_SECONDS = 3600
JUMP_CONFIRMED_SECONDS = 600

Swept = tuple[Counter[str], bool]  # the jobs lost by reason, and whether more is left to do


class _Clock(Struct):
    trusted: float
    jumped: float = 0.0  # when the clock was first seen far ahead of `trusted`


def retentions(tx: Transaction) -> dict[str, float]:
    """Every service, with the seconds for which its steps are kept."""
    return {service: seconds for seconds, service in tx.range([indexes.SERVICES], MAX_SERVICES)}


def kept_since_by_service(tx: Transaction) -> dict[str, float]:
    return {service: tx.now - seconds for service, seconds in retentions(tx).items()}


def trusted_time(tx: Transaction) -> float:
    """The time by which things may be deleted. A leap of the clock is believed only once it has lasted."""
    [record] = tx.get(["clock"])
    now = tx.now
    clock = msgspec.json.decode(record, type=_Clock) if record else _Clock(now)
    if clock.jumped and now >= clock.jumped + JUMP_CONFIRMED_SECONDS:
        clock = _Clock(clock.jumped)
    if now <= clock.trusted + JUMP_SECONDS:
        is_fresh = now < clock.trusted + 60 and not clock.jumped  # every writer reads it, so it changes seldom
        trusted, clock = now, clock if is_fresh else _Clock(max(now, clock.trusted))
    else:
        trusted, clock = clock.trusted, _Clock(clock.trusted, min(clock.jumped or now, now))
    if encode(clock) != record:
        tx.records["clock"] = encode(clock)
    return trusted


def unexpired(conversation: Conversation, since: float) -> list[StoredStep]:
    return [s for s in conversation.steps if s.label or s.state is State.LEASED or indexes.kept_since(s) >= since]


def expire(shelf: Shelf, now: float, seconds_by_service: Mapping[str, float]) -> Swept:
    lost, room = Counter[str](), SWEEP
    for service, seconds in seconds_by_service.items():
        index = f"{EXPIRY}/{service}"
        keys = [key for _, key in shelf.tx.range([index], room, high=now - seconds - 1e-6)] if room else []
        for conversation in shelf.load_listed([index], keys):
            lost["expired"] += drop(shelf, conversation, unexpired(conversation, now - seconds), "expired")
        room -= len(keys)
    return +lost, not room


def shed(shelf: Shelf, services: Collection[str], settings: Settings) -> Swept:
    """Make room within these services alone. Results and unjudged jobs can each count on half of it."""
    counts = summed(shelf.tx.counters([f"counts/{service}" for service in services]))
    lost, most_bytes = Counter[str](), settings.queue_megabytes * CONVERSATION_BYTES_A_MEGABYTE
    excess_bytes = sum(size for name, size in counts.items() if name.startswith("bytes/")) - most_bytes
    excess_jobs = sum(counts[f"state/{state}"] for state in UNJUDGED_STATES) - settings.queue_limit
    excess_results = counts[f"state/{State.DONE}"] - settings.queue_limit
    if max(excess_bytes, excess_jobs, excess_results) <= 0:
        return lost, False
    sample_share = max(counts[f"bytes/{SAMPLE}"] / most_bytes, counts["sample_jobs"] / settings.queue_limit)
    if sample_share > SAMPLE_SHARE and _shrink_sample(shelf, services, sample_share, counts["sample_jobs"]):
        return lost, True
    results_first = excess_jobs <= 0 and (excess_results > 0 or counts[f"bytes/{SETTLED}"] > most_bytes / 2)
    for kind in (SETTLED, SPARE) if results_first else (SPARE, SETTLED):
        names = [f"{kind}/{service}" for service in services]
        wanted = min(SWEEP, int(max(excess_jobs, excess_results, excess_bytes / 5000)) + 1)
        if keys := [key for _, key in shelf.tx.range(names, wanted)]:
            break
    for conversation in shelf.load_listed(names, keys):
        keep = [step for step in conversation.steps if kind == SPARE and step.state not in UNJUDGED_STATES]
        size = shelf.size_of(conversation)
        excess_jobs -= len(conversation.jobs(*UNJUDGED_STATES))
        excess_results -= len(conversation.jobs(State.DONE))
        lost["shed"] += drop(shelf, conversation, keep, "shed")
        excess_bytes -= size - shelf.size_of(conversation)
        if max(excess_bytes, excess_jobs if kind == SPARE else excess_results) <= 0:
            break
    return +lost, bool(keys)


def drop(shelf: Shelf, conversation: Conversation, keep: list[StoredStep], reason: str) -> int:
    """Delete the other steps, and return how many of them were unjudged jobs."""
    unjudged = len(conversation.jobs(*UNJUDGED_STATES))
    conversation.steps = keep
    lost = unjudged - len(conversation.jobs(*UNJUDGED_STATES))
    if lost:
        shelf.count(conversation.service, f"lost/{reason}", lost)
        leases.rank_again(conversation)
    shelf.save(conversation, keep_history=True)
    return lost


def _shrink_sample(shelf: Shelf, services: Collection[str], share: float, jobs: int) -> bool:
    """Shedding by risk would bias the random sample, so that is spared. It gives way by sample hash, which does not."""
    names = [f"{SAMPLE}/{service}" for service in services]
    wanted = min(SWEEP, int(jobs * (1 - SAMPLE_SHARE / share) / 4) + 1)
    found = shelf.load_listed(names, [key for _, key in shelf.tx.range(names, wanted)])
    for conversation in found:
        conversation.chance, conversation.drawn = conversation.sample_hash, False
        shelf.save(conversation)
    return bool(found)


def summed(groups: list[dict[str, float]]) -> Counter[str]:
    total = Counter[str]()
    for group in groups:
        total.update({name: round(count) for name, count in group.items()})
    return total
