"""Counting what the queue holds."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct

from otel_gate.model.conversation import State
from otel_gate.store import limits, totals
from otel_gate.store.database import Table, Transaction
from otel_gate.store.scope import IN_SCOPE
from otel_gate.store.summary import COLUMN_OF

WHOLE_QUEUE = "*"  # in place of a worker's service


class WorkerStatus(Struct):
    """What a worker last said of itself."""

    at: float
    judge: str
    budget: float
    window_hours: float
    running: bool
    waiting_because: str | None = None


WORKERS = Table("workers", "service", " ".join(WorkerStatus.__struct_fields__))


class Snapshot(Struct):
    conversations: int
    bytes: int  # with the labelled ones
    labelled_bytes: int
    states: dict[State, int]
    events: defaultdict[str, dict[str, int]]  # since the queue was made: steps, lost, outcome, calls, agree, disagree
    oldest_waiting_seconds: float
    worker: WorkerStatus | None


class QueuedWork(NamedTuple):
    conversations: int
    tokens: int


def snapshot(tx: Transaction) -> Snapshot:
    sums = ", ".join(f"sum({COLUMN_OF[state]})" for state in State)
    row = tx.row(f"SELECT count(*), sum(bytes), {sums} FROM conversations WHERE {IN_SCOPE}")
    count, size, *jobs = (int(each or 0) for each in row)
    sizes = size + limits.instruction_bytes(tx), limits.labelled_bytes(tx)
    states = dict(zip(State, jobs, strict=True))
    return Snapshot(count, *sizes, states, totals.read_events(tx), waiting(tx)[1], latest_worker(tx))


def waiting(tx: Transaction) -> tuple[int, float]:
    """How many jobs wait, and the age of the oldest in seconds."""
    sums = "sum(queued + over_budget), min(waiting_since)"
    jobs, since = tx.row(f"SELECT {sums} FROM conversations WHERE waiting_since IS NOT NULL AND {IN_SCOPE}")
    return int(jobs or 0), max(0.0, tx.now - since) if jobs else 0.0


def queued_work(tx: Transaction) -> tuple[QueuedWork, QueuedWork]:
    """What waits to be ranked, and what is in line."""
    select = f"SELECT count(*), sum(tokens) FROM conversations WHERE {{}} IS NOT NULL AND {IN_SCOPE}"
    unranked, ranked = (tx.row(select.format(column)) for column in ("quiet_since", "priority"))
    return QueuedWork(unranked[0], int(unranked[1] or 0)), QueuedWork(ranked[0], int(ranked[1] or 0))


def latest_worker(tx: Transaction) -> WorkerStatus | None:
    fields, ours = (
        ", ".join(WORKERS.columns[1:]),
        f":every_service OR service IN :services OR service = '{WHOLE_QUEUE}'",
    )
    for at, judge, budget, hours, running, why in tx.rows(
        f"SELECT {fields} FROM workers WHERE {ours} ORDER BY at DESC"
    ):
        return WorkerStatus(at, judge, budget, hours, bool(running), why)
    return None
