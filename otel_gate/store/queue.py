"""The queue's operations. Each is one atomic step unless it says otherwise, and raises only QueueError."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Self

from msgspec.structs import astuple, replace

from otel_gate.model.batch import Batch
from otel_gate.model.conversation import Conversation, Lease, State
from otel_gate.settings import Settings
from otel_gate.store import (
    budget,
    conversations,
    erasures,
    feedback,
    jobs,
    limits,
    reports,
    retention,
    totals,
    waiting,
    writing,
)
from otel_gate.store.budget import Balance
from otel_gate.store.database import Database, T, Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.intake import Intake, forget_counted, remember
from otel_gate.store.jobs import LeaseReply, LeaseRequest, Settlement
from otel_gate.store.pauses import Pauses, ready_after
from otel_gate.store.reports import Snapshot, WorkerStatus
from otel_gate.store.scope import IN_SCOPE, Scope

PAGE = 200  # conversations read or changed at a time
EXPIRY_SECONDS = 5.0  # between one process's looks for expired steps
MAX_SWEEPS = 50  # after one batch, so that a mass of old data cannot hold up a writer for long

_NO_LIMIT = 1e300


class Queue:
    def __init__(self, database: Database, settings: Settings, scope: Scope) -> None:
        self.name, self.settings, self.scope = database.name, settings, scope
        self.hides_expired = True  # from readers, until it is deleted
        self.upgrade_some, self.erase_deleted, self.close = (
            database.upgrade_some,
            database.erase_deleted,
            database.close,
        )
        self._database, self._window = database, settings.budget_window_hours * 3600
        self._written, self._room = Scope(frozenset()), limits.Room()  # this process's limits apply to these alone
        self._next_expiry, self._pauses = 0.0, Pauses(settings)
        self._waiting_services: set[str] = set()  # for which this process has stored content that waits

    # Writers

    def put(self, batch: Batch) -> dict[str, int]:
        """Store what is new in the batch, and then enforce the limits. Returns how many jobs that lost, by reason."""

        def put(editor: Editor) -> tuple[int, bool]:
            Intake(editor, batch, self.settings).store()
            return editor.bytes_added, bool(batch.records or batch.updates) and feedback.is_any_unattached(editor.tx)

        def put_feedback(editor: Editor) -> None:
            given = {f"{each.id}{'b' * batch.backlog}": each for each in batch.feedback}
            known = remember(editor.tx, list(given))
            new = [replace(each, id=id) for id, each in given.items() if id not in known]
            feedback.store(editor, batch, new, self.settings)

        added, has_unattached = self.edit(put)
        if batch.feedback or has_unattached:
            self.edit(put_feedback)
        self._waiting_services |= {row.service for row in batch.waiting}
        lost = self.expire()
        written = Scope(
            {record.name.service for record in batch.records}.union(self._written.services or ()), batch.backlog
        )
        room = self._room if written == self._written else limits.Room()
        self._written, self._room = written, limits.Room(room.bytes - added, room.jobs - len(batch.jobs))
        if batch.records and min(self._room) < 0:
            lost["shed"] = self._shed()
        if deleted := self._database.take_deleted_jobs():
            account = min(written.services or (), default=""), batch.backlog
            self.edit(lambda editor: editor.totals.count(account, "lost", "deleted", deleted))
        return dict(lost + Counter(deleted=deleted))

    def expire(self) -> Counter[str]:
        """Delete what has outlived its own service's retention, unless that was done a moment ago."""

        def forget(editor: Editor) -> float:
            editor.tx.lock("expiry")
            now = retention.trusted_time(editor.tx)
            jobs.end_lapsed(editor, before=now - retention.JUMP_SECONDS)  # in case no worker is left to do so
            totals.forget_before(editor.tx, now)
            erasures.forget_before(editor.tx, now)
            forget_counted(editor.tx, self.settings)
            waiting.expire(editor, now, self.settings, self._waiting_services)
            feedback.expire(editor.tx, now)
            return now

        lost = Counter[str]()
        if time.monotonic() >= self._next_expiry:
            self._next_expiry = time.monotonic() + min(EXPIRY_SECONDS, self.settings.retention_days * 8640)
            sweep = partial(retention.expire, now=self.edit(forget))
            for _ in range(MAX_SWEEPS):
                count, is_unfinished = self.edit(sweep)
                lost["expired"] += count
                if not is_unfinished:
                    break
        return +lost

    # Workers

    def quiet(self, seconds: float | None, limit: int) -> list[Conversation]:
        """The conversations to rank: those with queued jobs that have been quiet for this long, or need not wait.

        With no `seconds`, each service's own pauses set the wait.
        """

        def quiet(tx: Transaction) -> list[Conversation]:
            ready = self._pauses.ready(tx) if seconds is None else ready_after(max(seconds, -_NO_LIMIT))
            return conversations.load(tx, jobs.to_rank(tx, ready, limit, hurries_once=seconds is None))

        return self.to_judge(quiet)

    def over(self, stored: Collection[Conversation]) -> set[str]:
        """The keys of those to which no more steps are expected."""
        return self.to_judge(lambda tx: {each.key for each in stored if self._pauses.is_over(tx, each)})

    def ranked(self, limit: int, without: Collection[str] = ()) -> list[Conversation]:
        """The ranked conversations that are most worth a call."""
        return self.to_judge(lambda tx: jobs.head_of_line(tx, limit, without))

    def readmit(self, allowance: float) -> int:
        """Queue again some of the over-budget jobs that could now fit."""
        keys = self.to_judge(lambda tx: jobs.affordable(tx, min(allowance + budget.ROUNDING, _NO_LIMIT), PAGE))
        return sum(self.update(keys, lambda each: jobs.requeue(each, each.jobs(State.OVER_BUDGET))))

    def lease(self, token: str, requests: Sequence[LeaseRequest], held_back: float = 0.0) -> LeaseReply:
        """The check against the budget and the reservations are one step, so the cap holds across workers."""

        def lease(editor: Editor) -> LeaseReply:
            terms, balance, _ = self._terms(editor.tx, token)
            balance.spent += held_back
            return jobs.lease(editor, requests, terms, balance, self.settings.budget)

        return self.edit(lease)

    def lease_writing(self, service: str, token: str, amounts: Sequence[float]) -> float | None:
        """Reserve the first of these amounts that fits, for a call about a service's problems. End it with `settle`."""

        def lease(tx: Transaction) -> float | None:
            (terms, balance, is_backlog), key = self._terms(tx, token), writing.key_of(service)
            left = min(balance.remaining(self.settings.budget), self._left_for_writing(tx, balance))
            usd = next((usd for usd in amounts if usd <= left + budget.ROUNDING), None)
            if usd is None or tx.rows("SELECT 1 FROM leases WHERE key = :key", key=key):
                return None
            tx.insert(jobs.LEASES, [(key, service, is_backlog, token, terms.deadline, usd, terms.pooled)])
            return usd

        return self.write(lease)

    def left_for_writing(self) -> float:
        balance = self.balance()
        return self.to_judge(lambda tx: self._left_for_writing(tx, balance))

    def renew(self, tokens: Mapping[str, str]) -> None:
        """Extend the lease of each conversation that its token still holds."""
        self.write(lambda tx: jobs.renew(tx, tokens, tx.now + self.settings.lease_seconds))

    def settle(self, settlements: Sequence[Settlement]) -> list[bool]:
        """End leases, replacing each reservation by what was spent. False marks one that was lost. Safe to repeat."""
        return self.edit(lambda editor: jobs.settle(editor, settlements))

    def end_lapsed_leases(self) -> None:
        self.edit(lambda editor: jobs.end_lapsed(editor, before=editor.tx.now))

    def report(self, status: WorkerStatus) -> None:
        names = [reports.WHOLE_QUEUE] if self.scope.services is None else self.scope.parameters()["services"] or [""]
        self.write(lambda tx: tx.insert(reports.WORKERS, [(name, *astuple(status)) for name in sorted(set(names))]))

    def to_judge(self, work: Callable[[Transaction], T]) -> T:
        """Read within the services whose budget is being spent."""
        return self.read(lambda tx: (self._narrow(tx), work(tx))[1])

    # Readers

    def conversations(self, having: str = "listed") -> Iterator[Conversation]:
        """Stream those whose columns `having` are not all 0, in order of arrival, without what has expired."""
        select = f"SELECT key FROM conversations WHERE {having} > 0 AND {IN_SCOPE} ORDER BY id"
        keys = self.read(lambda tx: tx.column(select))
        for start in range(0, len(keys), PAGE):
            yield from self.get(keys[start : start + PAGE])

    def get(self, keys: Iterable[str]) -> list[Conversation]:
        """Those of the conversations that exist, without what has expired."""

        def get(tx: Transaction) -> list[Conversation]:
            found, seconds = conversations.load(tx, wanted), retention.retentions(tx)
            for each in found if self.hides_expired else ():
                retention.drop_expired(each, tx.now - seconds.get(each.account, _NO_LIMIT))
            return [each for each in found if each.listed_steps]

        wanted = list(keys)
        return self.read(get)

    def texts(self, stored: Collection[Conversation]) -> dict[str, str]:
        return self.read(lambda tx: conversations.load_texts(tx, stored))

    def services(self) -> list[str]:
        """Those that it was opened for and that have stored something."""
        return sorted(self.read(lambda tx: tx.column(f"SELECT DISTINCT service FROM services WHERE {IN_SCOPE}")))

    def within(self, scope: Scope) -> "Queue":
        """The same queue, over the same connection, for another scope."""
        return Queue(self._database, self.settings, scope)

    def backlogs(self) -> "Queue":
        return self.within(self.scope._replace(backlog=True))

    def balance(self, window_seconds: float | None = None) -> Balance:
        return self.to_judge(lambda tx: budget.balance(tx, window_seconds or self._window, self.settings.budget))

    def demand(self) -> tuple[float, float]:
        return self.to_judge(lambda tx: budget.demand(tx, self._window))

    def snapshot(self) -> Snapshot:
        return self.read(reports.snapshot)

    def waiting(self) -> tuple[int, float]:
        return self.read(reports.waiting)

    # Anyone

    def update(self, keys: Collection[str], change: Callable[[Conversation], T]) -> list[T]:
        """Apply `change` to each of these conversations that exists, a page at a time. It may run more than once."""

        def update(editor: Editor, page: list[str]) -> list[T]:
            found = editor.load(page).values()
            for conversation in found:
                editor.save(conversation)
            return list(map(change, found))

        pages = (listed[start : start + PAGE] for listed in [list(keys)] for start in range(0, len(listed), PAGE))
        return [each for page in pages for each in self.edit(partial(update, page=page))]

    def retry(self, steps: Mapping[str, Collection[str]]) -> int:
        """Queue afresh these jobs, unless they are queued or leased or their text has expired. Returns how many."""

        def retry(conversation: Conversation) -> int:
            idle = conversation.jobs(State.DONE, State.OVER_BUDGET, State.SET_ASIDE)
            chosen = steps[conversation.key]
            # A finding on a step that is no job is judged again with all of the conversation's jobs.
            takes_all = any(step.id in chosen and step.result and not step.state for step in conversation.steps)
            return jobs.requeue(conversation, [job for job in idle if job.saw and (takes_all or job.id in chosen)])

        return sum(self.update(steps, retry))

    def purge(self, steps: Mapping[str, Collection[str]], *, erase: bool = False) -> int:
        """Delete these steps of these conversations, and return how many jobs went. Follow it with `erase_deleted`."""

        def purge(editor: Editor) -> int:
            found = editor.load(steps).values()
            if erase:
                feedback.erase(editor.tx, steps)
            return sum(retention.purge(editor, each, steps[each.key], erase=erase) for each in found)

        return self.edit(purge)

    def erase_ownerless(self) -> None:
        """Delete the text that waits for a span or a conversation, and so could be anyone's."""
        self.edit(waiting.erase)
        self.write(feedback.erase_unattached)

    def read(self, work: Callable[[Transaction], T]) -> T:
        return self._database.read(partial(self._in_scope, work))

    def write(self, work: Callable[[Transaction], T]) -> T:
        return self._database.write(partial(self._in_scope, work))

    def edit(self, work: Callable[[Editor], T]) -> T:
        def edit(tx: Transaction) -> T:
            result = work(editor := Editor(tx))
            editor.flush()
            editor.totals.flush(budget.grain_of(self._window))
            return result

        return self.write(edit)

    def let_others_write(self) -> None:
        """Between the transactions of a long task. SQLite keeps no line of writers, who try every few milliseconds."""
        time.sleep(0.003)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _in_scope(self, work: Callable[[Transaction], T], tx: Transaction) -> T:
        tx.parameters |= self.scope.parameters()
        return work(tx)

    def _narrow(self, tx: Transaction) -> bool:
        """Backlogs and live services never spend together. Given both, choose the live ones. True for backlogs."""
        if (is_backlog := self.scope.backlog) is None:
            kinds = tx.column(f"SELECT DISTINCT backlog FROM services WHERE {IN_SCOPE}")
            tx.parameters["backlogs"] = [is_backlog := kinds == [True]]
        return is_backlog

    def _terms(self, tx: Transaction, token: str) -> tuple[Lease, Balance, bool]:
        """Takes the budget's lock. Also says whether the budget is a backlog's."""
        tx.lock("budget")
        is_backlog = self._narrow(tx)
        terms = Lease(token, tx.now + self.settings.lease_seconds, 0.0, self.scope.services is None and not is_backlog)
        return terms, budget.balance(tx, self._window, self.settings.budget), is_backlog

    def _left_for_writing(self, tx: Transaction, balance: Balance) -> float:
        return writing.left(tx, self._window, self.settings.budget * balance.production)

    def _shed(self) -> int:
        lost, own = 0, self.within(self._written)
        for sweep in range(MAX_SWEEPS):
            count, room = own.edit(partial(limits.shed, settings=self.settings, is_under_way=sweep > 0))
            lost += count
            if room is not None:
                self._room = room
                break
        return lost
