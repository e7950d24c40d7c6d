"""The queue's operations. Each is one atomic step unless it says otherwise, and raises only QueueError."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from typing import Self, TypeVar

import msgspec
from msgspec import Struct

from otel_gate.model.batch import Batch
from otel_gate.model.conversation import Conversation, Lease, State, StoredStep
from otel_gate.settings import Settings
from otel_gate.store import history, indexes, leases, limits, shelf
from otel_gate.store.backend import Backend, Transaction, encode
from otel_gate.store.backlogs import is_backlog, sharing_a_budget
from otel_gate.store.intake import Intake
from otel_gate.store.leases import LeaseReply, LeaseRequest, Settlement
from otel_gate.store.ledger import Balance, Books
from otel_gate.store.shelf import Shelf

PAGE = 200  # conversations read at a time
EXPIRY_SECONDS = 5.0  # between one process's looks for expired steps
MAX_SWEEPS = 50  # after one batch, so that much old data cannot hold up a writer for long

T = TypeVar("T")


class WorkerStatus(Struct, kw_only=True):
    """What a worker last said of itself."""

    at: float
    judge: str
    budget: float
    window_hours: float
    running: bool
    waiting_because: str | None = None


class Snapshot(Struct):
    counts: Counter[str]  # from indexes.counts_of, and "steps/", "lost/", "outcome/" and "audit/" since it was made
    oldest_waiting_seconds: float
    worker: WorkerStatus | None

    def jobs(self, *states: State) -> int:
        return sum(self.counts[f"state/{state}"] for state in states)

    def under(self, prefix: str) -> dict[str, int]:
        return {
            name.removeprefix(prefix): n for name, n in sorted(self.counts.items()) if n and name.startswith(prefix)
        }


class Queue:
    def __init__(self, backend: Backend, settings: Settings, services: Collection[str] | None) -> None:
        self.name = backend.name
        self.hides_expired = True  # from readers, until it is deleted
        self._backend, self._settings, self._services = backend, settings, services
        self._written: set[str] = set()  # this process's limits apply to these services alone
        self._next_expiry = 0.0

    # Writers

    def put(self, batch: Batch) -> dict[str, int]:
        """Store what is new in the batch, and then enforce the limits. Returns how many jobs that lost, by reason."""
        self.write(lambda shelved: Intake(shelved, self._books(shelved.tx), self._settings).store(batch))
        written = self._written = self._written | {record.name.service for record in batch.records}
        lost = self.expire()
        if batch.records:
            lost += self._sweep(lambda shelved: limits.shed(shelved, written, self._settings))
        if deleted := self._backend.take_deleted_jobs():
            self.write(lambda shelved: shelved.count(min(written, default=""), "lost/deleted", deleted))
        return dict(lost + Counter(deleted=deleted))

    def expire(self) -> Counter[str]:
        """Delete what has outlived its own service's retention, unless that was done a moment ago."""

        def expire(shelved: Shelf) -> limits.Swept:
            now, retentions = limits.trusted_time(shelved.tx), limits.retentions(shelved.tx)
            self._books(shelved.tx).forget_before(now, retentions)
            history.forget_before(shelved.tx, now, retentions)
            return limits.expire(shelved, now, retentions)

        if time.monotonic() < self._next_expiry:
            return Counter()
        self._next_expiry = time.monotonic() + min(EXPIRY_SECONDS, self._settings.retention_days * 8640)
        return self._sweep(expire)

    # Workers

    def quiet(self, seconds: float, limit: int) -> list[Conversation]:
        """The conversations to rank: those with queued jobs that have been quiet for this long, or need not wait."""
        return self._to_judge(indexes.UNRANKED, limit, lambda now: now - seconds)

    def ranked(self, limit: int) -> list[Conversation]:
        """The ranked conversations that are most worth a call."""
        return self._to_judge(indexes.LINE, limit, lambda now: inf)

    def readmit(self, allowance: float) -> int:
        """Queue again the over-budget jobs that could now fit."""
        dear = self._listed(indexes.OVER_BUDGET, PAGE, lambda now: allowance + leases.ROUNDING)
        return sum(self.update([c.key for c in dear], lambda c: leases.requeue(c, c.jobs(State.OVER_BUDGET))))

    def lease(self, token: str, requests: Sequence[LeaseRequest]) -> LeaseReply:
        """The check against the budget and the reservations are one step, so the cap holds across workers."""

        def lease(shelved: Shelf) -> LeaseReply:
            terms = Lease(token, shelved.tx.now + self._settings.lease_seconds, 0.0, pooled=self._services is None)
            payers = self._payers(shelved.tx)
            return leases.lease(shelved, self._books(shelved.tx), requests, terms, self._settings.budget, payers)

        return self.write(lease)

    def renew(self, tokens: Mapping[str, str]) -> None:
        """Extend the lease of each conversation that its token still holds."""
        self.write(lambda shelved: leases.renew(shelved, tokens, shelved.tx.now + self._settings.lease_seconds))

    def settle(self, settlements: Sequence[Settlement]) -> list[bool]:
        """End leases, replacing each reservation by what was spent. False marks one that was lost. Safe to repeat."""
        return self.write(lambda shelved: leases.settle(shelved, self._books(shelved.tx), settlements))

    def end_lapsed_leases(self) -> None:
        self.write(lambda shelved: leases.end_lapsed(shelved, self._books(shelved.tx)))

    def report(self, status: WorkerStatus) -> None:
        keys = ["worker", *(f"worker/{service}" for service in self._own() or ())]
        keys += ["worker-of-all"] * (self._services is None)
        self._backend.write(lambda tx: tx.records.update(dict.fromkeys(keys, encode(status))))

    # Readers

    def conversations(self) -> Iterator[Conversation]:
        """Stream them in order of arrival, a page at a time, without their expired steps."""
        after, given = -inf, set[str]()

        def page(tx: Transaction) -> tuple[list[tuple[float, str]], list[Conversation]]:
            found = tx.range(self._each(tx, indexes.ARRIVALS), PAGE + len(given), after)
            found = [(score, key) for score, key in found if key not in given]
            return found, self._unexpired(tx, shelf.read(tx, (key for _, key in found)))

        while (read := self._backend.read(page))[0]:
            found, conversations = read
            yield from conversations
            last = found[-1][0]
            after, given = last, {key for score, key in found if score == last} | (given if last == after else set())

    def get(self, keys: Iterable[str]) -> list[Conversation]:
        """Those of the conversations that exist, without their expired steps."""
        wanted = list(keys)
        return self._backend.read(lambda tx: self._unexpired(tx, shelf.read(tx, wanted)))

    def texts(self, conversations: Collection[Conversation]) -> dict[str, str]:
        return self._backend.read(lambda tx: shelf.read_texts(tx, conversations))

    def read(self, work: Callable[[Transaction, list[str]], T]) -> T:
        """`work` is also given the services that this queue was opened for."""
        return self._backend.read(lambda tx: work(tx, self._names(tx)))

    def services(self) -> list[str]:
        """Those that it was opened for and that have stored something."""
        return self._backend.read(self._known)

    def within(self, services: Collection[str] | None) -> "Queue":
        """The same queue, over the same connection, for these services alone."""
        return Queue(self._backend, self._settings, services)

    def balance(self, window_seconds: float | None = None) -> Balance:
        return self._backend.read(lambda tx: self._books(tx, window_seconds).balance(self._payers(tx)))

    def demand(self) -> tuple[float, float]:
        """The tokens and the calls that it would take to judge all that has arrived in the budget's window."""
        return self._backend.read(lambda tx: self._books(tx).demanded(self._payers(tx)))

    def history(self) -> list[tuple[str, int, str, str, float]]:
        """The sums of history.py, each after its service, day, version and name."""
        return self._backend.read(lambda tx: list(history.read(tx, self._names(tx))))

    def snapshot_to_judge(self) -> Snapshot:
        """The snapshot of the services whose budget is being spent."""
        return self.within(self._backend.read(lambda tx: sharing_a_budget(self._known(tx)))).snapshot()

    def snapshot(self) -> Snapshot:
        def snapshot(tx: Transaction) -> Snapshot:
            oldest = tx.range(self._each(tx, indexes.WAITING), 1)
            own = self._own()
            reports = tx.get(["worker"] if own is None else ["worker-of-all", *(f"worker/{name}" for name in own)])
            workers = [msgspec.json.decode(report, type=WorkerStatus) for report in reports if report]
            return Snapshot(
                limits.summed(tx.counters(self._each(tx, "counts"))),
                max(0.0, tx.now - oldest[0][0]) if oldest else 0.0,
                max(workers, key=lambda worker: worker.at, default=None),
            )

        return self._backend.read(snapshot)

    def waiting(self) -> tuple[int, float]:
        """How many jobs wait, and the age of the oldest in seconds."""
        snapshot = self.snapshot()
        return snapshot.jobs(*indexes.WAITING_STATES), snapshot.oldest_waiting_seconds

    # Anyone

    def update(self, keys: Collection[str], change: Callable[[Conversation], T]) -> list[T]:
        """Apply `change` to each of these conversations that exists, and store it. `change` may run more than once."""

        def update(shelved: Shelf) -> list[T]:
            results = []
            for conversation in shelved.load(keys).values():
                results.append(change(conversation))
                shelved.save(conversation)
            return results

        return self.write(update) if keys else []

    def retry(self, steps: Mapping[str, Collection[str]]) -> int:
        """Queue afresh these jobs of these conversations, unless they are queued or leased. Returns how many."""
        idle = (State.DONE, State.OVER_BUDGET, State.SET_ASIDE)
        return sum(self.update(steps, lambda c: leases.requeue(c, [j for j in c.jobs(*idle) if j.id in steps[c.key]])))

    def purge(self, steps: Mapping[str, Collection[str]]) -> int:
        """Delete these steps of these conversations, unless they are leased. Returns how many jobs went."""

        def purge(shelved: Shelf) -> int:
            purged = 0
            for key, conversation in shelved.load(steps).items():
                keep = [step for step in conversation.steps if step.id not in steps[key] or step.state is State.LEASED]
                purged += len(conversation.jobs(*State)) - sum(step.state is not None for step in keep)
                limits.drop(shelved, conversation, keep, "purged")
            return purged

        purged = self.write(purge)
        self._backend.release_space()
        return purged

    def write(self, work: Callable[[Shelf], T]) -> T:
        def write(tx: Transaction) -> T:
            with Shelf(tx) as shelved:
                return work(shelved)

        return self._backend.write(write)

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _books(self, tx: Transaction, window_seconds: float | None = None) -> Books:
        return Books(tx, window_seconds or self._settings.budget_window_hours * 3600, self._settings.budget)

    def _own(self) -> tuple[str, ...] | None:
        """A copy, since a processor's set of services grows on another thread."""
        return None if self._services is None else tuple(self._services)

    def _names(self, tx: Transaction) -> list[str]:
        own = self._own()
        return list(limits.retentions(tx) if own is None else own)

    def _known(self, tx: Transaction) -> list[str]:
        own = self._own()
        return [service for service in limits.retentions(tx) if own is None or service in own]

    def _payers(self, tx: Transaction) -> list[str] | None:
        """The services whose budget is spent, or None for the whole queue's."""
        names = sharing_a_budget(self._known(tx))
        return None if self._services is None and not any(map(is_backlog, names)) else names

    def _each(self, tx: Transaction, index: str) -> list[str]:
        return [f"{index}/{service}" for service in self._names(tx)]

    def _to_judge(self, index: str, limit: int, highest: Callable[[float], float]) -> list[Conversation]:
        """While a leap of the clock is in doubt, expired jobs are not deleted. But neither are they judged."""

        def set_aside(conversation: Conversation) -> None:
            for job in _overdue(conversation, since):
                job.state, job.last_error = State.SET_ASIDE, "it has waited longer than retention_days"
            leases.rank_again(conversation)

        while found := self._listed(index, limit, highest):
            since = self._backend.read(limits.kept_since_by_service)
            if not self.update([each.key for each in found if _overdue(each, since)], set_aside):
                break
        return found

    def _listed(self, index: str, limit: int, highest: Callable[[float], float]) -> list[Conversation]:
        def listed(tx: Transaction) -> tuple[list[str], list[str], list[Conversation]]:
            names = [f"{index}/{service}" for service in sharing_a_budget(self._known(tx))]
            keys = [key for _, key in tx.range(names, limit, high=highest(tx.now))]
            return names, keys, shelf.read(tx, keys)

        tries = 3
        while True:
            names, keys, found = self._backend.read(listed)
            if len(found) < len(keys):  # a damaged record would stay at the front for ever
                self.write(partial(Shelf.load_listed, index_names=names, keys=keys))
            # Another worker may have changed one between our reading the index and reading the record.
            found = [each for each in found if f"{index}/{each.service}" in indexes.entries_of(each)]
            if found or not keys or (tries := tries - 1) == 0:
                return found

    def _unexpired(self, tx: Transaction, conversations: list[Conversation]) -> list[Conversation]:
        since = limits.kept_since_by_service(tx) if self.hides_expired else {}
        for each in conversations:
            each.steps = limits.unexpired(each, since.get(each.service, -inf))
        return [each for each in conversations if each.steps]

    def _sweep(self, work: Callable[[Shelf], limits.Swept]) -> Counter[str]:
        lost = Counter[str]()
        for _ in range(MAX_SWEEPS):
            more_lost, unfinished = self.write(work)
            lost += more_lost
            if not unfinished:
                break
        return lost


def _overdue(conversation: Conversation, since: Mapping[str, float]) -> list[StoredStep]:
    return [
        job
        for job in conversation.jobs(State.QUEUED)
        if indexes.kept_since(job) < since.get(conversation.service, -inf)
    ]
