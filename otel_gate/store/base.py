"""The contract that both back ends keep. Each method is one atomic step, and raises only QueueError."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import msgspec

from otel_gate.model.job import Charge, Job
from otel_gate.settings import Settings
from otel_gate.store.records import Balance, Entry, Grant, Offer, Result, Settlement, Snapshot, State, WorkerStatus

FORMAT_VERSION = 1
MAX_FAILURES = 5
RESEND_WINDOW = 500_000  # a charge is known again until at least this many others have followed it
LEDGER_DAYS = 35
MAX_CHARGE = 1e6  # one absurd cost must not swamp the precision of the running total
ROUNDING = 1e-9  # sums of floats must not keep the last call that fits from running
SWEEP = 2000  # jobs that one call tidies or lists, so that none holds the queue for long
LEASE_EXPIRED = "its worker stopped answering"

_decode_job = msgspec.json.Decoder(Job).decode
_decode_result = msgspec.json.Decoder(Result).decode

JobRow = tuple[str, int, bytes]  # key, priority, JSON


class Queue(ABC):
    name: str  # fit to print

    def __init__(self, settings: Settings) -> None:
        self._limit = settings.queue_limit
        self._retention = settings.retention_days * 86400
        self._lease_seconds = settings.lease_seconds
        self._window = settings.budget_window_hours * 3600
        self._budget = settings.budget
        # The ledger is two running totals, noted down this often. A window's sum is a total less an earlier note.
        self._grain = min(60.0, self._window / 100)

    def put(self, jobs: Sequence[Job], charges: Sequence[Charge]) -> dict[str, int]:
        """Store the jobs and charges that are new. Returns how many jobs were lost meanwhile, by reason."""
        return self._put(
            [(f"{job.trace_id}:{job.span_id}", round(job.risk * 10_000), encode(job)) for job in jobs],
            {f"{each.trace_id}:{each.span_id}": min(each.usd, MAX_CHARGE) for each in charges if each.usd > 0},
        )

    def backlog(self) -> tuple[int, float]:
        """How many jobs wait, and the age of the oldest in seconds."""
        states = self.snapshot().states
        (queued, queued_age), (dear, dear_age) = states[State.QUEUED], states[State.OVER_BUDGET]
        return queued + dear, max(queued_age, dear_age)

    def entries(self, state: State | None = None, containing: str = "") -> Iterator[Entry]:
        """Stream the jobs in order of arrival: all, or those in `state` whose key holds `containing`."""
        after: int | None = 0
        while after is not None:
            keys, after = self._page(after, state, containing)
            for start in range(0, len(keys), 100):
                yield from self.get(keys[start : start + 100])

    @abstractmethod
    def lease(self, token: str, offers: Mapping[str, Offer], count: int, cheapest: float = 0.0) -> Grant:
        """Lease up to `count` jobs strictly from the front of the line, reserving the price of each.

        It stops at a job that has no offer, which the caller then prices from `Grant.head`, and at one that does
        not fit the budget, so that no cheaper job overtakes it. The exception is a job dearer than the whole
        allowance: if a call at the `cheapest` price would fit, that job steps out of line as over-budget.
        A job whose twin is leased, or done without error, is leased for nothing.

        Leases that have run out end first. Their calls may have been made, so their reservations count as spent.
        """

    @abstractmethod
    def renew(self, tokens: Mapping[str, str]) -> None:
        """Extend the lease of each key that its token still holds."""

    @abstractmethod
    def settle(self, settlements: Sequence[Settlement]) -> list[bool]:
        """End leases, replacing each reservation by what was spent. False marks a lease that had been lost.

        Safe to repeat when the reply did not arrive.
        """

    @abstractmethod
    def get(self, keys: Sequence[str]) -> list[Entry]:
        """Those of the jobs that exist."""

    @abstractmethod
    def retry(self, keys: Sequence[str]) -> int:
        """Queue afresh those of the jobs that are neither queued nor leased. Returns how many."""

    @abstractmethod
    def remove(self, keys: Sequence[str]) -> int:
        """Delete those of the jobs that are not leased, counting unjudged ones as lost. Returns how many."""

    @abstractmethod
    def balance(self, window_seconds: float) -> Balance:
        """At the window's far edge, production is rounded down and spending up."""

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @abstractmethod
    def report(self, status: WorkerStatus) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _put(self, jobs: list[JobRow], charges: dict[str, float]) -> dict[str, int]: ...

    @abstractmethod
    def _page(self, after: int, state: State | None, containing: str) -> tuple[list[str], int | None]:
        """The matching keys among the next jobs, and where to go on from, if anywhere."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def encode(record: Any) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # half a surrogate pair, as left by cutting text short
        return json.dumps(msgspec.to_builtins(record), ensure_ascii=False).encode(errors="replace")


def decode_entry(
    key: str, state: str, created: float, failures: int, problem: str | None, result: bytes | None, job: bytes
) -> Entry:
    """One damaged job must not stop the rest from being judged or listed."""
    try:
        decoded = _decode_result(result) if result else None, _decode_job(job)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return Entry(key, State(state), created, failures, "the stored job is damaged", None, None)
    return Entry(key, State(state), created, failures, problem, *decoded)
