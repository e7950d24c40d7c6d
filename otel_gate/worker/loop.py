"""The worker's loop: lease what the budget allows, hand it to the judge, and store what comes back."""

import logging
import math
import secrets
import time
from collections import Counter
from dataclasses import dataclass

import msgspec

from otel_gate.judge import JudgeError
from otel_gate.judge.client import MAX_REQUESTS
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.model.job import Job
from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue
from otel_gate.store.base import LEDGER_DAYS, Queue
from otel_gate.store.records import Entry, Grant, Offer, Result, Settlement, State, WorkerStatus
from otel_gate.worker.calls import Calls, Lease
from otel_gate.worker.outage import LONGEST_PAUSE, Outage
from otel_gate.worker.panel import Panel
from otel_gate.worker.telemetry import Telemetry, agreement

POLL_SECONDS = 0.25
REPORT_SECONDS = 5.0
BUDGET_LOG_SECONDS = 600.0
PROBES_BEFORE_GIVING_UP = 3

log = logging.getLogger(__name__)


@dataclass
class _Priced:
    job: Job | None
    offer: Offer
    result: Result | None = None  # set when the job cannot be asked at all
    problem: str | None = None
    failed_before: bool = False
    retry: bool = True  # the offer covers a re-ask and a retry


class Worker:
    """Holds twice as many jobs as it has calls under way, so that no call waits for the queue."""

    def __init__(self, settings: Settings, telemetry: Telemetry) -> None:
        if settings.queue is None:
            raise SettingsError("a judge needs a queue: an SQLite file or a redis:// URL")
        if settings.budget_window_hours > LEDGER_DAYS * 24:
            raise SettingsError(f"budget_window_hours: the ledger keeps {LEDGER_DAYS * 24} hours at most")
        self.panel = Panel(settings)
        self.outcomes: Counter[str] = Counter()
        self.spent = 0.0
        self.short_of_budget: str | None = None
        self._settings = settings
        self._telemetry = telemetry
        self._capacity = 2 * settings.concurrency
        self._outage = Outage()
        self._priced: dict[str, _Priced] = {}
        self._calling: list[Lease] = []
        self._following: list[Lease] = []  # waiting for a twin's result
        self._ended: list[Lease] = []  # not yet settled
        self._stop_by = math.inf
        self._next_renewal = self._next_report = self._next_budget_log = 0.0

    def stop(self, grace_seconds: float) -> None:
        """Take no more jobs, and cut off calls after `grace_seconds`. Safe from any thread or a signal handler."""
        self._stop_by = min(self._stop_by, time.monotonic() + grace_seconds)

    def run(self, queue: Queue | None = None, once: bool = False) -> None:
        """Work until stopped, riding out failures. With `once`, return when no job fits, and raise on a failure."""
        calls = Calls(self.panel, self._settings.concurrency)
        started, failure = False, None
        try:
            while self._stop_by == math.inf or (self._calling and time.monotonic() < self._stop_by):
                try:
                    queue = queue or open_queue(self._settings)
                    if not started:
                        _reprice_over_budget_jobs(queue)
                        started = True
                    if self._exchange(queue, calls) and once:
                        return
                    if failure:
                        log.info("the queue is working again")
                    failure = None
                except QueueError as error:
                    if once:
                        raise
                    if not failure:
                        log.warning("the worker is waiting: %s", error)
                    failure = error
                if once and (self._outage.probes_failed >= PROBES_BEFORE_GIVING_UP or self._pause_is_long()):
                    raise GateError(f"the judge is unavailable, and jobs stay queued: {self._outage.cause}")
                idle = failure or not self._ended
                self._collect(calls, min(POLL_SECONDS, self._settings.lease_seconds / 4) if idle else 0)
        finally:
            calls.close()
            self._collect(calls, 0)
            if queue:
                self._leave(queue)
            self._telemetry.close()

    def _pause_is_long(self) -> bool:
        return self._outage.pause_left > LONGEST_PAUSE and not self._calling

    def _exchange(self, queue: Queue, calls: Calls) -> bool:
        """One round with the queue. True when there is nothing to do and nothing under way."""
        now = time.monotonic()
        calls.open = calls.open and self._stop_by == math.inf
        self._settle(queue)
        self._follow_twins(queue)
        if now >= self._next_renewal and (held := self._calling + self._following):
            queue.renew({lease.key: lease.token for lease in held})
            self._next_renewal = now + self._settings.lease_seconds / 4
        # After a failure, the calls that were waiting come back first, and then one probe goes out alone.
        draining = self._calling and (self._outage.cause or not calls.open)
        exhausted = False
        if self._stop_by == math.inf and not self._outage.pause_left and not draining:
            calls.open = calls.open or not self._calling
            exhausted = self._lease(queue, calls)
        if now >= self._next_report:
            self._report(queue, running=True)
            self._priced.clear()  # some prices change with the time of day
        return exhausted and not (self._calling or self._following or self._ended)

    def _lease(self, queue: Queue, calls: Calls) -> bool:
        """Take jobs while there is room. True when the line or the budget ran out first."""
        to_call: list[tuple[Lease, Job]] = []
        deadline = time.monotonic() + POLL_SECONDS  # leases that are held need renewing meanwhile
        try:
            while (room := self._room() - len(to_call)) > 0:
                token = secrets.token_hex(8)
                offers = {key: priced.offer for key, priced in self._priced.items()}
                grant = queue.lease(token, offers, room, self.panel.cheapest)
                self._telemetry.lost(grant.lost)
                for key, twin in grant.leased:
                    priced = self._priced.pop(key)
                    lease = Lease(key, token, priced.job, priced.offer.usd, twin, priced.retry, priced.failed_before)
                    if priced.job is None or priced.result or priced.problem:
                        lease.result, lease.problem = priced.result, priced.problem
                        self._ended.append(lease)
                    elif twin:
                        self._following.append(lease)
                    else:
                        to_call.append((lease, priced.job))
                if self._offer_one_request(grant):
                    continue
                self._note_budget(grant)
                if grant.needs is not None or not grant.head:
                    return True
                if len(grant.leased) == room or (offers and time.monotonic() > deadline):
                    break
                self._price(queue, grant.head)
            return False
        finally:
            self._call(calls, to_call)

    def _offer_one_request(self, grant: Grant) -> bool:
        """Drop the retries from the price of a job that does not fit, when no call under way could free more."""
        if grant.needs is None or grant.balance.reserved or not (priced := self._priced[grant.head[0]]).retry:
            return False
        priced.offer, priced.retry = Offer(priced.offer.usd / MAX_REQUESTS, priced.offer.digest), False
        return True

    def _room(self) -> int:
        return self._capacity - len(self._calling) - len(self._following) - len(self._ended)

    def _call(self, calls: Calls, leases: list[tuple[Lease, Job]]) -> None:
        if self._outage.cause and leases:
            # Each probe tries the next job in line, so that one which breaks the judge cannot pass for an outage.
            probe = leases.pop(self._outage.probes_failed % len(leases))
            probe[0].probe = True
            self._ended += [lease for lease, _ in leases]
            leases = [probe]
        for lease, job in leases:
            self._calling.append(lease)
            calls.start(lease, job)

    def _price(self, queue: Queue, head: list[str]) -> None:
        if len(self._priced) > 2 * self._capacity:  # other workers took them
            self._priced = {key: self._priced[key] for key in head if key in self._priced}
        for entry in queue.get([key for key in head if key not in self._priced]):
            self._priced[entry.key] = self._priced_entry(entry)

    def _priced_entry(self, entry: Entry) -> _Priced:
        no_call = Offer(0.0, f"unasked {entry.key}")
        if entry.job is None:
            return _Priced(None, no_call, problem=entry.problem)
        try:
            return _Priced(entry.job, self.panel.offer(entry.job.evidence), failed_before=entry.failures > 0)
        except JudgeError as error:
            return _Priced(entry.job, no_call, result=self.panel.undecided(error))
        except Exception as error:
            return _Priced(entry.job, no_call, problem=f"pricing raised {type(error).__name__}")

    def _follow_twins(self, queue: Queue) -> None:
        if not self._following:
            return
        twins = {entry.key: entry for entry in queue.get(list({lease.twin for lease in self._following}))}
        for lease in list(self._following):
            twin = twins.get(lease.twin)
            if twin and twin.state == State.LEASED:
                continue
            if twin and twin.result and not twin.result.error:
                lease.result = msgspec.structs.replace(twin.result, cost=0.0, same_as=twin.key, judged_at=time.time())
            elif twin and twin.job is None:
                lease.problem = f"the job with the same evidence, {twin.key}, is damaged"
            self._following.remove(lease)
            self._ended.append(lease)

    def _collect(self, calls: Calls, timeout: float) -> None:
        for lease in calls.ended(timeout):
            self._calling.remove(lease)
            self._ended.append(lease)
            self.spent += lease.spent
            if lease.job:
                self._telemetry.spent(lease.job, lease.spent, lease.seconds)
            cause = self._outage.cause
            if lease.result:
                self._outage.answered(lease.key)
            elif lease.outage and self._outage.failed(lease.key, lease.outage, lease.probe):
                lease.problem = str(lease.outage)
            if cause != self._outage.cause:
                self._next_report = 0.0

    def _settle(self, queue: Queue) -> None:
        if not self._ended:
            return
        held = queue.settle([_settlement(lease) for lease in self._ended])
        settled, self._ended = self._ended, []
        for lease, still_held in zip(settled, held, strict=True):
            if still_held and lease.job and lease.result:
                self.outcomes[lease.result.outcome] += 1
                self._telemetry.judged(lease.job, lease.result)

    def _note_budget(self, grant: Grant) -> None:
        before, balance, settings = self.short_of_budget, grant.balance, self._settings
        hours = f"in the last {settings.budget_window_hours:g} h"
        if grant.needs is None:
            self.short_of_budget = None
        elif not balance.production:
            self.short_of_budget = (
                f"the budget is empty: no production cost was recorded {hours}; "
                "if the agent's model has no known price, add it to prices"
            )
        else:
            left = balance.remaining(settings.budget)
            self.short_of_budget = (
                f"the budget is used up: the next job could cost ${grant.needs:,.6f}, and ${left:,.6f} is left "
                f"of {settings.budget:.1%} of the ${balance.production:,.6f} that production cost {hours}"
            )
        if self.short_of_budget and not grant.leased and not self._calling:
            if time.monotonic() >= self._next_budget_log:
                log.info("jobs wait because %s", self.short_of_budget)
                self._next_budget_log = time.monotonic() + BUDGET_LOG_SECONDS
            if not before:
                self._next_report = 0.0

    def _report(self, queue: Queue, running: bool) -> None:
        cause = self._outage.cause
        queue.report(
            WorkerStatus(
                at=time.time(),
                judge=self.panel.name,
                budget=self._settings.budget,
                window_hours=self._settings.budget_window_hours,
                running=running,
                waiting_because=f"the judge is unavailable: {cause}" if cause else self.short_of_budget,
            )
        )
        self._next_report = time.monotonic() + REPORT_SECONDS

    def _leave(self, queue: Queue) -> None:
        self._ended += self._following
        try:
            self._settle(queue)
            self._report(queue, running=False)
        except QueueError as error:
            if self._ended:
                log.warning("%d jobs will be queued again when their leases end: %s", len(self._ended), error)
        queue.close()


def _settlement(lease: Lease) -> Settlement:
    counts = []
    if lease.job and lease.result:
        counts.append(f"outcome/{lease.result.outcome}")
        if agreed := agreement(lease.job, lease.result):
            counts.append(f"audit/{agreed}/{lease.job.rule}")
    return Settlement(lease.key, lease.token, lease.spent, lease.result, lease.problem, counts)


def _reprice_over_budget_jobs(queue: Queue) -> None:
    """They were priced for the last worker's judge, and this one's may be cheaper."""
    if queue.snapshot().states[State.OVER_BUDGET][0]:
        queue.retry([entry.key for entry in queue.entries(State.OVER_BUDGET)])
