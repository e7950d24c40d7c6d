"""What a queue stores, and what it exchanges with workers.

Job, Result and WorkerStatus are stored as JSON. A field added to one needs a default, and none may be renamed.
"""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from otel_gate.model.job import Job

Outcome = Literal["pass", "fail", "needs-review"]


class State(StrEnum):
    QUEUED = "queued"
    LEASED = "leased"
    DONE = "done"
    OVER_BUDGET = "over-budget"  # dearer than the whole window's allowance; queued again when that has grown
    SET_ASIDE = "set-aside"  # failed too often; queued again by `queue retry`


class Result(Struct, kw_only=True):
    outcome: Outcome
    judge: str
    judged_at: float
    cost: float = 0.0
    calibrated: bool = False
    score: float | None = None  # the chance that the step is sound, from a calibrated judge only
    answers: dict[str, Any] = {}
    escalated_from: str | None = None
    explanation: str | None = None
    error: str | None = None  # why there are no answers
    error_type: str | None = None
    notes: list[str] = []  # an escalation or explanation that failed
    same_as: str | None = None  # the job with identical evidence whose result this repeats


class Entry(Struct):
    """A job as the queue holds it."""

    key: str
    state: State
    created: float
    failures: int
    problem: str | None  # the last failure
    result: Result | None
    job: Job | None  # None when the stored job cannot be decoded


class Offer(Struct, array_like=True):
    """A worker's price for a job."""

    usd: float  # the most that judging it can cost
    digest: str  # equal for jobs that would get the same answer


class Balance(Struct):
    """The ledger over a window, in USD."""

    production: float
    spent: float
    reserved: float

    def remaining(self, budget: float) -> float:
        return max(0.0, budget * self.production - self.spent - self.reserved)


class Grant(Struct):
    """The answer to a request for leases."""

    leased: list[tuple[str, str]]  # each job's key, and that of a twin whose result it can share, or ""
    head: list[str]  # the jobs that are now first in line
    needs: float | None  # the price of the first in line, when the budget is what stopped it
    balance: Balance
    lost: dict[str, int]


class Settlement(Struct):
    """The end of a lease. With no result the job goes back in line, and `problem` counts as one failure."""

    key: str
    token: str
    usd: float = 0.0
    result: Result | None = None
    problem: str | None = None
    counts: list[str] = []  # the counters to raise by one


class WorkerStatus(Struct, kw_only=True):
    """What a worker last said of itself."""

    at: float
    judge: str
    budget: float
    window_hours: float
    running: bool
    waiting_because: str | None = None


class Snapshot(Struct):
    states: dict[State, tuple[int, float]]  # how many jobs, and the age of the oldest in seconds
    counts: dict[str, int]  # "lost/REASON", "outcome/OUTCOME" and "audit/AGREEMENT/RULE", since the queue was made
    worker: WorkerStatus | None
