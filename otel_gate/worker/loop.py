"""The worker's loop: lease what the budget allows, hand it to the judge, and store what comes back."""

import logging
import math
import time
from collections import Counter
from contextlib import suppress

from msgspec.structs import replace

from otel_gate.judge import Unavailable
from otel_gate.model.conversation import StoredStep
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.settings import Settings
from otel_gate.store import QueueError, feedback, open_queue
from otel_gate.store.jobs import Settlement
from otel_gate.store.queue import Queue
from otel_gate.store.reports import WorkerStatus
from otel_gate.store.scope import EVERY_SERVICE, Scope
from otel_gate.store.totals import LEDGER_DAYS
from otel_gate.worker.calls import CallRunner, JudgeCall
from otel_gate.worker.finder import ProblemFinder
from otel_gate.worker.garbling import Garbling
from otel_gate.worker.judges import Judges
from otel_gate.worker.learner import Learner
from otel_gate.worker.outage import LONGEST_PAUSE, Outage
from otel_gate.worker.refusals import Refusals
from otel_gate.worker.scheduler import Scheduler
from otel_gate.worker.telemetry import Telemetry

POLL_SECONDS = 0.25
REPORT_SECONDS = 5.0
BUDGET_LOG_SECONDS = 600.0
PROBES_BEFORE_GIVING_UP = 3
FIRST_PART = 1 / 3
LEAST_FLEX_GRACE_SECONDS = 2.0  # in a shorter stop, a standard request would only be cut off too

log = logging.getLogger(__name__)


class Worker:
    """Holds twice as many calls as it has under way, so that none waits for the queue."""

    def __init__(
        self,
        settings: Settings,
        telemetry: Telemetry,
        scope: Scope = EVERY_SERVICE,
        finder: ProblemFinder | None = None,
    ) -> None:
        """It sees only the conversations of its `scope`, and spends only their budget, which a `finder` shares."""
        if settings.queue is None:
            raise SettingsError("a judge needs a queue: an SQLite file or a postgresql:// URL")
        if settings.budget_window_hours > LEDGER_DAYS * 24:
            raise SettingsError(f"budget_window_hours: the ledger keeps {LEDGER_DAYS * 24} hours at most")
        self.judges = Judges(settings)
        self.outcomes: Counter[str] = Counter()
        self.calls_made = self.findings = 0
        self.spent = 0.0
        self._settings, self._telemetry, self._scope = settings, telemetry, scope
        self._scheduler = Scheduler(settings, self.judges, self._judged, telemetry.lost)
        self._learner, self._finder = Learner(settings), finder
        if finder:
            finder.writer = self.judges.writer
        self._kept_for_later = 0.0  # USD
        self._outage = Outage()
        self._refusals, self._garbling = Refusals(), Garbling()
        self._is_prepared = False
        self._calling: list[JudgeCall] = []
        self._ended: list[JudgeCall] = []  # not yet settled
        self._is_busy = False  # there is more to do without waiting
        self._stop_by = self._finish_by = self._flex_until = math.inf
        self._reported: str | None = None
        self._next_maintenance = self._next_report = self._next_budget_log = 0.0

    def stop(self, grace_seconds: float, finish_seconds: float = 0.0) -> None:
        """Cut off calls after `grace_seconds`, and flex requests after half. Safe from any thread or a signal handler.

        Until `finish_seconds` have passed, it still takes jobs, and without waiting for them to go quiet.
        """
        now = time.monotonic()
        self._flex_until = min(self._flex_until, now + max(grace_seconds / 2, LEAST_FLEX_GRACE_SECONDS))
        self._finish_by = min(self._finish_by, now + finish_seconds)
        self._stop_by = min(self._stop_by, now + grace_seconds)

    def run(self, queue: Queue | None = None, once: bool = False) -> None:
        """Work until stopped, riding out failures. With `once`, return when no call fits, and raise on a failure."""
        calls = CallRunner(self.judges, self._settings.concurrency, lambda: self._flex_until)
        started, failure = False, None
        try:
            while self._takes_jobs or (self._calling and time.monotonic() < self._stop_by):
                finishing = self._stop_by < math.inf
                try:
                    queue = queue or open_queue(self._settings, scope=self._scope)
                    # Over-budget jobs were priced for the last worker's judge, and this one's may be cheaper.
                    while not started and queue.readmit(math.inf):
                        pass
                    if once and not started:
                        self._begin_with_a_part(queue)
                    started = True
                    is_idle = self._exchange(queue, calls, once, hurry=once or finishing)
                    if is_idle and (once or finishing) and not self._goes_on_after_learning(queue, once):
                        break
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
                if finishing and (failure or self._outage.cause):
                    self._finish_by = 0.0
                idle = failure or not (self._ended or self._is_busy)
                self._collect(calls, min(POLL_SECONDS, self._settings.lease_seconds / 4) if idle else 0)
        finally:
            calls.close()
            self._collect(calls, 0)
            self._release(calls)
            if queue:
                self._leave(queue)
        if self._garbling.cause:
            raise GateError(f"judging has stopped, and jobs stay queued: {self._garbling.cause}; name another judge")

    def _begin_with_a_part(self, queue: Queue) -> None:
        """In a single run, the patterns that the first part of the money finds can guide the rest."""
        if self._finder and self._finder.writer:
            self._finder.catch_up(queue)
            self._kept_for_later = (1 - FIRST_PART) * queue.balance().remaining(self._settings.budget)

    def _goes_on_after_learning(self, queue: Queue, once: bool) -> bool:
        if once and self._finder:
            self._finder.catch_up(queue)
        self._learner.catch_up(queue, lambda: self._stop_by < math.inf)
        kept, self._kept_for_later = self._kept_for_later, 0.0
        return kept > 0 and queue.waiting()[0] > 0

    @property
    def _takes_jobs(self) -> bool:
        return time.monotonic() < self._finish_by and not self._garbling.cause

    @property
    def _in_slots(self) -> int:
        """The calls that have a slot or wait for one."""
        return sum(not call.left_slot for call in self._calling)

    def _pause_is_long(self) -> bool:
        return self._outage.pause_left > LONGEST_PAUSE and not self._calling

    def _exchange(self, queue: Queue, calls: CallRunner, once: bool, hurry: bool) -> bool:
        """One round with the queue. True when there is nothing to do and nothing under way."""
        calls.open = calls.open and self._takes_jobs
        self._settle(queue)
        self._keep_up(queue)
        # After a failure, the calls that were waiting come back first, and then one probe goes out alone.
        draining = self._in_slots and (self._outage.cause or not calls.open)
        exhausted = self._is_busy = False
        may_call = self._takes_jobs and not self._outage.pause_left and not draining
        if may_call and not self._is_prepared:
            exhausted = not queue.waiting()[0]
            self._is_prepared = not exhausted and self._prepared(calls)  # an idle worker leaves the judge alone
        if may_call and self._is_prepared:
            if self.judges.reprice():
                queue.readmit(math.inf)
            calls.open = calls.open or not self._in_slots
            is_behind = self._scheduler.rank(queue, hurry)
            self._is_busy = is_behind and not self._scheduler.can_put_off_ranking
            if (room := 2 * self._settings.concurrency - self._in_slots) > 0:
                held_back = self._kept_for_later + (self._finder.held_back if self._finder else 0.0)
                leased, exhausted = self._scheduler.lease(queue, room, once, held_back)
                self._start(queue, calls, leased)
                self._is_busy |= not exhausted and len(leased) < room
                exhausted &= not is_behind
        if not (self._calling or self._is_busy):  # no other call will show whose fault they were
            self._release(calls)
        self._report(queue)
        return exhausted and not (self._calling or self._ended)

    def _prepared(self, calls: CallRunner) -> bool:
        try:
            return calls.prepared(POLL_SECONDS)
        except Unavailable as error:
            self._telemetry.unreachable()
            self._outage.failed("", error, probe=bool(self._outage.cause))
            return False

    def _keep_up(self, queue: Queue) -> None:
        if time.monotonic() < self._next_maintenance:
            return
        if leased := self._calling + self._refusals.held + self._garbling.held:
            queue.renew({call.request.key: call.token for call in leased})
        queue.end_lapsed_leases()
        self._learner.keep_up(queue)
        self._telemetry.lost(queue.expire())
        queue.readmit(self._settings.budget * queue.balance().production)
        self._next_maintenance = time.monotonic() + min(2.0, self._settings.lease_seconds / 4)

    def _start(self, queue: Queue, calls: CallRunner, leased: list[JudgeCall]) -> None:
        to_make = [call for call in leased if not (call.results or call.error)]
        if self._outage.cause and to_make:
            # Each probe tries the next call in line, so that one which breaks the judge cannot pass for an outage.
            to_make = [to_make[self._outage.probes_failed % len(to_make)]]
            to_make[0].probe, to_make[0].on_nothing = True, self._refusals.are_an_outage
        elif to_make and self.judges.offer_flex:
            _mark_those_that_can_wait(queue, to_make)
        self._ended += [call for call in leased if call not in to_make]
        self._calling += to_make
        for call in to_make:
            calls.start(call)

    def _collect(self, calls: CallRunner, timeout: float) -> None:
        for call in calls.ended(timeout):
            self._calling.remove(call)
            if call.on_nothing and call.answered:
                self._refusals.excuse()
            self._end(calls, [each for known in self._garbling.after(call) for each in self._refusals.after(known)])

    def _release(self, calls: CallRunner) -> None:
        self._end(calls, self._garbling.release(bool(self._scheduler.short_of_budget)) + self._refusals.release())

    def _end(self, calls: CallRunner, ended: list[JudgeCall]) -> None:
        for call in ended:
            self._ended.append(call)
            self.calls_made += bool(call.results)
            self.findings += sum(map(len, call.findings.values()))
            self.spent += call.spent
            self._telemetry.called(call)
            if call.results or call.answered or call.garbled:
                self._outage.answered(call.request.key)
            elif call.outage:
                calls.open = False
                if self._outage.failed(call.request.key, call.outage, call.probe):
                    call.error = str(call.outage)

    def _settle(self, queue: Queue) -> None:
        if not self._ended:
            return
        held = queue.settle([_settlement(call) for call in self._ended])
        settled, self._ended = self._ended, []
        for call, still_held in zip(settled, held, strict=True):
            for job, result in zip(call.jobs, call.results, strict=False) if still_held else ():
                self._judged(call.conversation.service, replace(job, result=result))

    def _judged(self, service: str, job: StoredStep) -> None:
        if job.result:
            self.outcomes[job.result.outcome] += 1
            self._telemetry.judged(service, job, job.result)

    def _report(self, queue: Queue, running: bool = True) -> None:
        """Tell the queue, and now and then the log, why jobs wait."""
        now, cause = time.monotonic(), self._outage.cause
        short = None if self._calling else self._scheduler.short_of_budget
        if short and now >= self._next_budget_log:
            log.info("jobs wait because %s", short)
            self._next_budget_log = now + BUDGET_LOG_SECONDS
        why = self._garbling.cause or (f"the judge is unavailable: {cause}" if cause else short)
        if now >= self._next_report or not running or why != self._reported:
            settings = self._settings
            queue.report(
                WorkerStatus(
                    at=time.time(),
                    judge=self.judges.name,
                    budget=settings.budget,
                    window_hours=settings.budget_window_hours,
                    running=running,
                    waiting_because=why,
                )
            )
            self._reported, self._next_report = why, now + REPORT_SECONDS

    def _leave(self, queue: Queue) -> None:
        self._learner.stop(queue)
        try:
            self._settle(queue)
            self._report(queue, running=False)
        except QueueError as error:
            if jobs := sum(len(call.jobs) for call in self._ended):
                log.warning("%d jobs will be queued again when their leases end: %s", jobs, error)
        queue.close()


def _mark_those_that_can_wait(queue: Queue, calls: list[JudgeCall]) -> None:
    """An alarm or negative feedback must not wait for the flex tier."""
    calm = [call for call in calls if not any(step.is_alarm for step in call.conversation.steps)]
    with suppress(QueueError):  # they are leased, so they must be made
        given = queue.read(lambda tx: [feedback.of(tx, call.conversation) for call in calm])
        for call, its_feedback in zip(calm, given, strict=True):
            call.can_wait = not any(each.is_negative for each in its_feedback)


def _settlement(call: JudgeCall) -> Settlement:
    results = dict(zip(call.request.steps, call.results, strict=False))
    return Settlement(call.request.key, call.token, call.spent, results, call.error, call.findings)
