"""Migrating a queue of format 1, in which each job had its own evidence. Each becomes a conversation of one line."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from math import inf
from sqlite3 import Connection
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from otel_gate.model.conversation import (
    Conversation,
    Delivery,
    Lease,
    Line,
    Result,
    State,
    StoredStep,
    digest_of,
    id_of_step,
)
from otel_gate.model.values import as_text
from otel_gate.pricing.tokens import count_tokens
from otel_gate.settings import Settings
from otel_gate.store import indexes, ledger
from otel_gate.store.backend import Transaction
from otel_gate.store.intake import SEEN
from otel_gate.store.shelf import Shelf

TABLES = ("jobs", "states", "charges", "totals", "marks", "counts")
CHUNK = 500

_COLUMNS = ("state", "created", "failures", "problem", "token", "usd", "result", "job")
_REDIS_KEYS = (
    *(f"{index}:{state}" for index in ("line", "age") for state in State),
    *("deadlines", "prices", "twins", "charges", "charges:older", "marks", "counts", "worker"),
)


class _Job(Struct):
    service: str = ""
    verdict: str = "UNCERTAIN"
    rule: str = "unverified"
    reason: str = ""
    risk: float = 0.0
    evidence: dict[str, Any] = {}
    response_id: str = ""


class Old(NamedTuple):
    jobs: Iterable[tuple[Any, ...]]  # in order of arrival: the key, the lease's deadline, and _COLUMNS
    charged: Iterable[str]
    production: float
    spent: float
    marks: list[tuple[float, float, float]]
    counts: dict[str, int]
    worker: bytes | None


def migration(old: Old, settings: Settings) -> Iterator[Callable[[Transaction], None]]:
    """The transactions to run, in order. Running any of them twice changes nothing."""
    services: set[str] = set()
    oldest = inf
    jobs, charged = (_converted(place, *row) for place, row in enumerate(old.jobs)), iter(old.charged)
    while some := list(islice(jobs, CHUNK)):
        services.update(conversation.service for conversation, _ in some)
        oldest = min(oldest, *(conversation.created for conversation, _ in some))
        yield partial(_store_jobs, some)
    while keys := list(islice(charged, 20 * CHUNK)):
        yield partial(_store_charged, keys)
    yield partial(_store_totals, old, services, oldest, settings)


def from_sqlite(db: Connection) -> Old:
    production, spent, worker = db.execute("SELECT production, spent, worker FROM totals").fetchone()
    return Old(
        db.execute(f"SELECT key, deadline, {', '.join(_COLUMNS)} FROM jobs ORDER BY id"),
        (key for (key,) in db.execute("SELECT key FROM charges")),
        production,
        spent,
        db.execute("SELECT at, production, spent FROM marks").fetchall(),
        dict(db.execute("SELECT name, count FROM counts")),
        worker,
    )


def from_redis(client: Any, prefix: str) -> Old:
    def jobs() -> Iterator[tuple[Any, ...]]:
        deadlines, start = dict(client.zrange(f"{prefix}:deadlines", 0, -1, withscores=True)), 0
        while keys := client.zrange(f"{prefix}:arrivals", start, start + CHUNK - 1):
            pipeline, start = client.pipeline(transaction=False), start + CHUNK
            for key in keys:
                pipeline.hmget(f"{prefix}:job:".encode() + key, _COLUMNS)
            for key, (*fields, result, job) in zip(keys, pipeline.execute(), strict=True):
                if fields[0]:
                    yield key.decode(), deadlines.get(key), *(field and field.decode() for field in fields), result, job

    production, spent = (float(total or 0) for total in client.hmget(f"{prefix}:totals", "production", "spent"))
    marks = (map(float, mark.split()) for mark in client.zrange(f"{prefix}:marks", 0, -1))
    return Old(
        jobs(),
        (
            key.decode()
            for name in ("charges", "charges:older")
            for key in client.sscan_iter(f"{prefix}:{name}", count=CHUNK)
        ),
        production,
        spent,
        [(at, produced, paid) for at, produced, paid in marks],
        {name.decode(): int(count) for name, count in client.hgetall(f"{prefix}:counts").items()},
        client.get(f"{prefix}:worker"),
    )


def delete_from_redis(client: Any, prefix: str) -> None:
    """The totals go last, as the sign that this has yet to be finished."""
    if client.exists(f"{prefix}:totals"):
        while keys := client.zrange(f"{prefix}:arrivals", 0, CHUNK - 1):
            client.unlink(*(f"{prefix}:job:".encode() + key for key in keys))
            client.zrem(f"{prefix}:arrivals", *keys)
        client.unlink(*(f"{prefix}:{name}" for name in (*_REDIS_KEYS, "totals")))


def _converted(place: int, key: str, deadline: float | None, *row: Any) -> tuple[Conversation, dict[str, str]]:
    state, created, failures, last_error, token, usd, result, stored = row
    try:
        job, result = msgspec.json.decode(stored, type=_Job), result and msgspec.json.decode(result, type=Result)
    except (ValueError, TypeError, RecursionError):
        job, result, state, last_error = _Job(), None, State.SET_ASIDE, "the stored job is damaged"
    trace_id, _, span_id = key.partition(":")
    text, created = as_text(job.evidence), float(created)
    step = StoredStep(
        id_of_step(trace_id, span_id),
        trace_id,
        span_id,
        job.verdict,
        job.rule,
        job.reason,
        job.risk,
        response_id=job.response_id,
        created=created,
        state=State(state),
        failures=int(failures or 0),
        last_error=last_error,
        result=result or None,
        result_sent={"otlp": Delivery(result.judged_at)} if result else {},  # its event has been emitted
    )
    conversation = Conversation(
        digest_of("format 1", key),
        job.service,
        trace_id,
        started=created,
        ended=created,
        lines=[Line(digest_of(text), "note", count_tokens(text), created, step.id)],
        steps=[step],
        created=created + place % 10_000 * 1e-6,  # the jobs of one batch share a time
        updated=created,
        lease=Lease(token, deadline or 0.0, float(usd), pooled=True) if step.state is State.LEASED else None,
        price=float(usd) if step.state is State.OVER_BUDGET else 0.0,
        migrated=True,
    )
    return conversation, {digest_of(text): text}


def _store_jobs(converted: list[tuple[Conversation, dict[str, str]]], tx: Transaction) -> None:
    with Shelf(tx) as shelf:
        copied = shelf.load(conversation.key for conversation, _ in converted)
        for conversation, texts in converted:
            if conversation.key not in copied:
                shelf.save(msgspec.structs.replace(conversation, pages=[]), texts)
                tx.entries[SEEN, conversation.steps[0].id] = 1
                if conversation.lease:
                    tx.additions[ledger.WHOLE, "reserved"] += conversation.lease.usd
                    tx.additions[ledger.WHOLE, "pooled_reserved"] += conversation.lease.usd


def _store_charged(keys: list[str], tx: Transaction) -> None:
    tx.entries |= {(SEEN, id_of_step(*key.split(":", 1))): 1.0 for key in keys}


def _store_totals(old: Old, services: set[str], oldest: float, settings: Settings, tx: Transaction) -> None:
    """Format 1 did not know whose money was whose. If every job is one service's, so is the ledger."""
    if tx.get(["migrated"]) != [None]:
        return
    tx.records |= {"migrated": b"1", "worker": old.worker, "worker-of-all": old.worker}
    owner = min(services) if len(services) == 1 else ""
    # Only a service knows its retention. Until it writes again, its jobs' lives start afresh.
    retention = max(settings.retention_days, Settings().retention_days) * 86400 + max(0.0, tx.now - oldest)
    tx.entries |= {(indexes.SERVICES, service): retention for service in {owner, *services}}
    for name, count in old.counts.items():
        tx.additions[f"counts/{owner}", name] += count
    for account, spends in ((ledger.WHOLE, 1), (ledger.account_of(owner), 0)):
        tx.additions[account, "production"] += old.production
        for field in ("spent", "pooled_spent"):
            tx.additions[account, field] += old.spent * spends
        for at, production, spent in old.marks:
            tx.entries[ledger.notes_of(account), ledger.note(at, production, spent * spends, spent * spends)] = at
