"""The gate behind all three doors: span in; verdict, cost and job out."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable

from otel_gate.conversations.memory import Memory
from otel_gate.dialects import read_step
from otel_gate.dialects.capture import remedy
from otel_gate.dialects.declared import record_step
from otel_gate.evidence.context import Context, Contexts
from otel_gate.evidence.evidence import Evidence
from otel_gate.evidence.masking import masker
from otel_gate.metrics.ledger import Ledger
from otel_gate.model.decision import Decision, Triaged
from otel_gate.model.job import Charge, Job
from otel_gate.model.recent import Recent
from otel_gate.model.span import JUDGE_TRACE_PREFIX, Record, Span
from otel_gate.model.step import Step
from otel_gate.model.values import as_text
from otel_gate.pricing.prices import Prices
from otel_gate.ranking.projection import Projection
from otel_gate.settings import Settings
from otel_gate.triage import Triage
from otel_gate.triage.rules.own import rule_error

Quoted = Callable[[Triaged, int, float], None]  # a step, the size of its evidence, and its judge cost

MAX_REMEMBERED_SPANS = 200_000


class Gate:
    """`triage` is quick and safe on any thread. `account` does the slower work, on one thread at a time."""

    def __init__(self, settings: Settings, *, expect_resends: bool = True) -> None:
        self.ledger = Ledger()
        self.mask = masker(settings)
        self._prices = Prices(settings.prices)
        self.projection = Projection(settings, self._prices)
        self._settings = settings
        self._memory = Memory()
        self._triage = Triage(settings, self._memory)
        self._seen: Recent[int, tuple[Decision, bool, bool] | None] | None = None
        if expect_resends:
            self._seen = Recent(MAX_REMEMBERED_SPANS)
        self._evidence = Evidence(settings, self.mask)
        self._contexts = Contexts()
        self._agents: Recent[str, Step] = Recent(200)  # the latest model call of each service
        self._said: set[str] = set()

    def new_batch(self) -> None:
        self._memory.new_batch()

    def triage(self, span: Span) -> Triaged | None:
        """None when the span is not a step. Never raises."""
        if span.trace_id.startswith(JUDGE_TRACE_PREFIX):
            return None
        try:
            step = read_step(span)
            return None if step is None else self._once(step, self._triage.decide)
        except Exception as error:
            return Triaged(Step(span, "wrapper"), rule_error(error, "reading the span"), billed=True)

    def triage_record(self, record: Record) -> Triaged | None:
        """A span id alone may be a line number that another file uses too, so only both ids identify a record."""
        step = record_step(record)
        if step.span.trace_id and step.span.span_id:
            return self._once(step, self._triage.decide_record)
        return self._triage.decide_record(step)

    def account(self, steps: Iterable[Triaged], quoted: Quoted = lambda *_: None) -> tuple[list[Job], list[Charge]]:
        """Add the steps to the ledger, and return what a queue should store.

        A resent step adds nothing, but its job and charge are returned again in case the first commit failed.
        """
        jobs: list[Job] = []
        charges: list[Charge] = []
        tally: defaultdict[tuple[str, ...], float] = defaultdict(int)
        queues = self._settings.queue is not None
        for each in steps:
            step, decision, span = each.step, each.decision, each.step.span
            counts = defaultdict(int) if each.resent else tally
            counts["gate.steps", span.service, decision.verdict, decision.rule] += 1
            if each.billed and (usd := self._production_cost(step, counts)) and queues:
                charges.append(Charge(span.trace_id, span.span_id, usd))
            if decision.rule == "no_content":
                self.say_once(f"steps are escalated because their content is not recorded: {remedy(span)}", "capture")
            if each.twin:
                if decision.verdict == "UNCERTAIN":  # its call is judged through the span that reported it first
                    counts["gate.jobs.lost", "twin"] += 1
                continue
            try:
                if job := self._project(each, counts, quoted):
                    jobs.append(job)
            except Exception as error:  # most likely the user's mask function, and unmasked text must not be stored
                counts["gate.jobs.lost", "no_evidence"] += decision.verdict == "UNCERTAIN"
                counts["gate.unpriced.calls", span.service, "unknown", "judge"] += 1
                self.say_once(f"a job was dropped because preparing its evidence raised {type(error).__name__}")
        for (counter, *labels), amount in tally.items():
            self.ledger.add(counter, amount, *labels)
        return jobs if queues else [], charges

    def _once(self, step: Step, decide: Callable[[Step], Triaged | None]) -> Triaged | None:
        if self._seen is None:
            return decide(step)
        key = hash((step.span.trace_id, step.span.span_id))
        if key in self._seen:
            return _as_before(step, self._seen[key])
        decided = decide(step)
        self._seen.put(key, (decided.decision, decided.billed, decided.twin) if decided else None)
        return decided

    def _production_cost(self, step: Step, counts: defaultdict[tuple[str, ...], float]) -> float | None:
        span, (usd, whole) = step.span, self._prices.bill(step)
        if usd is not None:
            counts["gate.production.cost", span.service, step.model or "unknown"] += usd
        if not whole and (step.usage is not None or step.error is None):  # a call that was refused is not billed
            counts["gate.unpriced.calls", span.service, step.model or "unknown", "production"] += 1
        return usd

    def _project(self, each: Triaged, counts: defaultdict[tuple[str, ...], float], quoted: Quoted) -> Job | None:
        """Count what judging the step would cost, and make its job if it is to be judged."""
        step, span, decision = each.step, each.step.span, each.decision
        context = self._contexts.of(step)
        if step.model and step.kind == "model":
            self._agents.put(span.service, step)
        agent = context.model if context and context.model and step.kind != "model" else self._agents.get(span.service)
        uncertain = decision.verdict == "UNCERTAIN"
        wanted = self._settings.queue is not None or self.projection.needs_evidence
        job = self._job(step, decision, context) if wanted and (uncertain or self._is_audited(step)) else None
        if span.trace_id and not each.resent:
            self._contexts.remember(step)
        size = 0
        if self.projection.needs_evidence:
            size = len(as_text(job.evidence)) if job and uncertain else self._evidence.least_size(step, agent)
        if (usd := self.projection.cost(size, agent)) is None:
            side = "judge" if uncertain else "ungated"
            counts["gate.unpriced.calls", span.service, self.projection.judge_of(agent), side] += 1
        else:
            quoted(each, size, usd)
            counts["gate.judge.cost", span.service, "ungated"] += usd
            counts["gate.judge.cost", span.service, "projected"] += usd * uncertain
        return job

    def _job(self, step: Step, decision: Decision, context: Context | None) -> Job:
        span, evidence = step.span, self._evidence.of(step, context)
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


def _as_before(step: Step, before: tuple[Decision, bool, bool] | None) -> Triaged | None:
    if before is None:
        return None
    if step.kind == "wrapper":
        step = step.read_as_model(step.span) or step
    return Triaged(step, *before, resent=True)
