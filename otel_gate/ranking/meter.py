"""Keeps the ledger's step counts and costs."""

from collections import defaultdict

from otel_gate.conversations.open import OpenConversation
from otel_gate.metrics.ledger import Ledger
from otel_gate.model.decision import Triaged
from otel_gate.pricing.prices import Prices
from otel_gate.ranking.projection import Projection


class Meter:
    """Amounts gather here until `flush`, so that the ledger's lock is taken once for each series."""

    def __init__(self, ledger: Ledger, prices: Prices, projection: Projection) -> None:
        self._ledger, self._prices, self._projection = ledger, prices, projection
        self._amounts: defaultdict[tuple[str, ...], float] = defaultdict(int)

    def count(self, triaged: Triaged) -> float:
        """Count a step, unless it has been counted before, and return its production cost."""
        step, decision, span = triaged.step, triaged.decision, triaged.step.span
        amounts = defaultdict(int) if triaged.resent else self._amounts
        if not triaged.is_duplicate:
            amounts["gate.steps", span.service, decision.verdict, decision.rule] += 1
        if not triaged.billed:
            return 0.0
        usd, is_whole = self._prices.bill(step)
        if usd is not None:
            amounts["gate.production.cost", span.service, step.model or "unknown"] += usd
        if not is_whole and (step.usage is not None or step.error is None):  # a call that was refused is not billed
            amounts["gate.unpriced.calls", span.service, step.model or "unknown", "production"] += 1
        return usd or 0.0

    def project_step(self, triaged: Triaged, usd: float, opens_conversation: bool) -> None:
        """For a judge with a flat price."""
        service, amounts = triaged.step.span.service, self._amounts
        amounts["gate.judge.cost", service, "ungated"] += usd
        amounts["gate.judge.cost", service, "projected"] += usd * (triaged.decision.verdict == "UNCERTAIN")
        amounts["gate.judge.cost", service, "per_conversation"] += usd * opens_conversation

    def project_conversation(self, opened: OpenConversation) -> None:
        """For a judge that is paid by the token: add what the conversation's cost has grown by."""
        service, counted = opened.conversation.service, opened.counted
        if self._projection.flat_price is not None:
            return
        if (quote := self._projection.quote(opened)) is None:
            side = "judge" if any(step.verdict == "UNCERTAIN" for step in opened.conversation.steps) else "ungated"
            if side not in counted:
                counted[side] = 0.0
                self._amounts["gate.unpriced.calls", service, self._projection.judge_of(opened.agent), side] += 1
            return
        for basis, usd in quote.items():
            before = counted.get(basis, 0.0)
            counted[basis] = max(before, usd)
            self._amounts["gate.judge.cost", service, basis] += counted[basis] - before

    def leave_unprojected(self, triaged: Triaged) -> None:
        side = "judge" if triaged.decision.verdict == "UNCERTAIN" else "ungated"
        self._amounts["gate.unpriced.calls", triaged.step.span.service, "unknown", side] += 1

    def lose(self, reason: str, jobs: int = 1) -> None:
        self._amounts["gate.jobs.lost", reason] += jobs

    def flush(self) -> None:
        for series in list(self._amounts):  # a span's thread may add to them meanwhile
            self._ledger.add(series[0], self._amounts.pop(series), *series[1:])
