"""The gate behind all three doors: span in; verdict, cost and job out."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable

from otel_gate.cost.ledger import Ledger
from otel_gate.cost.prices import Prices
from otel_gate.cost.projection import Projection
from otel_gate.queue.context import Context, Contexts
from otel_gate.queue.evidence import Evidence
from otel_gate.queue.job import Charge, Job
from otel_gate.queue.masking import masker
from otel_gate.settings import Settings
from otel_gate.steps import read_step
from otel_gate.steps.capture import remedy
from otel_gate.steps.declared import record_step
from otel_gate.steps.span import JUDGE_TRACE_PREFIX, Record, Span
from otel_gate.steps.step import Decision, Step
from otel_gate.steps.values import as_text
from otel_gate.triage import Triage
from otel_gate.triage.recent import Recent
from otel_gate.triage.rules.own import rule_error

MAX_REMEMBERED_SPANS = 200_000


class Gate:
    """`triage` is quick and safe on any thread. `account` does the slower work, on one thread at a time."""

    def __init__(self, settings: Settings, *, expect_resends: bool = True) -> None:
        self.ledger = Ledger()
        self.mask = masker(settings)
        self._prices = Prices(settings.prices)
        self.projection = Projection(settings, self._prices)
        self._settings = settings
        self._triage = Triage(settings)
        self._seen: Recent[int, tuple[Decision, bool, bool] | None] | None = None
        if expect_resends:
            self._seen = Recent(MAX_REMEMBERED_SPANS)
        self._evidence = Evidence(settings, self.mask)
        self._contexts = Contexts()
        self._latest_agent: Step | None = None
        self._said: set[str] = set()

    def new_batch(self) -> None:
        """Spans may be missing between those that came before and those that come next."""
        self._triage.repeats.batch += 1

    def triage(self, span: Span) -> Step | None:
        """The span's step with its decision, or None when it is not a step. Never raises."""
        if span.trace_id.startswith(JUDGE_TRACE_PREFIX):
            return None
        try:
            step = read_step(span)
            return step and self._once(step, self._triage.decide)
        except Exception as error:
            return Step(span, "wrapper", decision=rule_error(error, "reading the span"), billed=True)

    def triage_record(self, record: Record) -> Step | None:
        """A span id alone may be a line number that another file uses too, so only both ids identify a record."""
        step = record_step(record)
        if step.span.trace_id and step.span.span_id:
            return self._once(step, self._triage.decide_record)
        return self._triage.decide_record(step)

    def account(self, steps: Iterable[Step]) -> tuple[list[Job], list[Charge]]:
        """Add the steps to the ledger, and return what a queue should store.

        A resent step adds nothing, but its job and charge are returned again in case the first commit failed.
        """
        jobs: list[Job] = []
        charges: list[Charge] = []
        tally: defaultdict[tuple[str, ...], float] = defaultdict(int)
        advised: set[tuple[str, str, bool]] = set()
        queues, projection = self._settings.queue is not None, self.projection
        wants_context = queues or projection.needs_evidence
        for step in steps:
            span, decision = step.span, step.decision
            counts = defaultdict(int) if step.resent else tally
            counts["gate.steps", span.service, decision.verdict, decision.rule] += 1
            if step.billed and (usd := self._production_cost(step, counts)) and queues:
                charges.append(Charge(span.trace_id, span.span_id, usd))
            if decision.rule == "no_content" and (source := (span.scope, step.kind, not span.dropped)) not in advised:
                advised.add(source)
                self.say_once(f"steps are escalated because their content is not recorded: {remedy(span)}", "capture")
            if step.twin:
                if decision.verdict == "UNCERTAIN":  # its call is judged through the span that reported it first
                    counts["gate.jobs.lost", "twin"] += 1
                continue
            if not wants_context:
                step.judge_cost = usd = self._settings.judge_price or 0
                counts["gate.judge.cost", span.service, "ungated"] += usd
                counts["gate.judge.cost", span.service, "projected"] += usd * (decision.verdict == "UNCERTAIN")
                continue
            try:
                if (job := self._project(step, counts)) and queues:
                    jobs.append(job)
            except Exception as error:  # most likely the user's mask function, and unmasked text must not be stored
                counts["gate.jobs.lost", "no_evidence"] += decision.verdict == "UNCERTAIN"
                counts["gate.unpriced.calls", span.service, "unknown", "judge"] += 1
                self.say_once(f"a job was dropped because preparing its evidence raised {type(error).__name__}")
        for (counter, *labels), amount in tally.items():
            self.ledger.add(counter, amount, *labels)
        return jobs, charges

    def _once(self, step: Step, decide: Callable[[Step], Step | None]) -> Step | None:
        if self._seen is None:
            return decide(step)
        key = hash((step.span.trace_id, step.span.span_id))
        if key in self._seen:
            return _as_before(step, self._seen[key])
        decided = decide(step)
        self._seen.put(key, (decided.decision, decided.billed, decided.twin) if decided else None)
        return decided

    def _production_cost(self, step: Step, counts: defaultdict[tuple[str, ...], float]) -> float | None:
        span, usd = step.span, step.cost
        if usd is None and step.usage is not None:
            usd = self._prices.cost(step.usage, step.model, step.provider, span.start / 1e9)
        if usd is not None:
            counts["gate.production.cost", span.service, step.model or "unknown"] += usd
        elif step.usage is not None or step.error is None:  # a call that was refused is not billed
            counts["gate.unpriced.calls", span.service, step.model or "unknown", "production"] += 1
        return usd

    def _project(self, step: Step, counts: defaultdict[tuple[str, ...], float]) -> Job | None:
        """Count what judging the step would cost, and make its job if it is to be judged."""
        span, decision = step.span, step.decision
        context = self._contexts.of(step)
        if step.model and step.kind == "model":
            self._latest_agent = step
        agent = context.model if context and context.model and step.kind != "model" else self._latest_agent
        uncertain = decision.verdict == "UNCERTAIN"
        job = self._job(step, context) if uncertain or self._is_audited(step) else None
        if span.trace_id and not step.resent:
            self._contexts.remember(step)
        size = 0
        if self.projection.needs_evidence:
            size = len(as_text(job.evidence)) if job and uncertain else self._evidence.least_size(step, agent)
        if (usd := self.projection.cost(size, agent)) is None:
            side = "judge" if uncertain else "ungated"
            counts["gate.unpriced.calls", span.service, self.projection.judge_of(agent), side] += 1
        else:
            step.evidence_size, step.judge_cost = size, usd
            counts["gate.judge.cost", span.service, "ungated"] += usd
            counts["gate.judge.cost", span.service, "projected"] += usd * uncertain
        return job

    def _job(self, step: Step, context: Context | None) -> Job:
        span, decision, evidence = step.span, step.decision, self._evidence.of(step, context)
        verdict, rule, reason, risk = decision.verdict, decision.rule, decision.reason, decision.risk
        return Job(span.trace_id, span.span_id, span.service, verdict, rule, reason, risk, evidence, step.response_id)

    def _is_audited(self, step: Step) -> bool:
        """By hash, so that every door and every replica picks the same steps."""
        rate = self._settings.audit_rate
        return rate > 0 and zlib.crc32(f"{step.span.trace_id}{step.span.span_id}".encode()) < rate * 2**32

    def say_once(self, message: str, topic: str = "gate") -> None:
        if message not in self._said:
            self._said.add(message)
            logging.getLogger(f"otel_gate.{topic}").warning(message)


def _as_before(step: Step, before: tuple[Decision, bool, bool] | None) -> Step | None:
    if before is None:
        return None
    if step.kind == "wrapper":
        step = step.read_as_model(step.span) or step
    step.decision, step.billed, step.twin = before
    step.resent = True
    return step
