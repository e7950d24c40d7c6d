"""How much of what is there to find each smaller budget would cover, so that a user can choose one."""

import math
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from otel_gate.conversations.open import OpenConversation
from otel_gate.model.conversation import SAMPLE_SHARE, State
from otel_gate.model.decision import Triaged
from otel_gate.ranking.worth import worth_of

PARTS = (0.1, 0.25, 0.5)  # of what judging every UNCERTAIN step costs
_BANDS_A_DOUBLING = 16


class Covered(Struct):
    budget: float
    expected_faults: float  # the share of the UNCERTAIN steps' summed risk that it pays for


class Coverage:
    """Keeps only the sums of faults and of cost in each narrow band of worth."""

    def __init__(self, flat_price: float | None) -> None:
        self._flat_price = flat_price
        self._bands: defaultdict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def add_records(self, steps: Sequence[Triaged]) -> None:
        """At a flat price, the gate makes no conversation of a flat record."""
        for each in steps if self._flat_price else ():
            if each.decision.verdict == "UNCERTAIN" and not each.step.span.attributes:
                self._add(each.decision.risk, self._flat_price or 0.0, each.decision.risk)

    def add_conversation(self, opened: OpenConversation) -> None:
        conversation = opened.conversation
        if self._flat_price is not None:
            for job in conversation.jobs(State.QUEUED):
                self._add(job.risk, self._flat_price, job.risk)
        else:
            faults = sum(job.risk for job in conversation.jobs(State.QUEUED))
            self._add(faults, opened.counted.get("projected", 0.0), worth_of(conversation))

    def at_smaller_budgets(self, production: float, budget: float) -> list[Covered]:
        """The user's own budget is among them if it does not pay for everything."""
        whole = sum(usd for _, usd in self._bands.values()) / production
        budgets = {float(f"{whole * part:.2g}") for part in PARTS} | {budget}
        return [Covered(each, round(self._covered(each / whole), 4)) for each in sorted(budgets) if 0 < each < whole]

    def _covered(self, part: float) -> float:
        """Most of the money goes on the best first. The random sample finds its share of what that leaves."""
        all_faults, all_usd = map(sum, zip(*self._bands.values(), strict=True))
        found, left = 0.0, part * all_usd * (1 - SAMPLE_SHARE)
        for _, (faults, usd) in sorted(self._bands.items(), reverse=True):
            found += faults * min(1.0, max(0.0, left / usd))
            left -= usd
        return float(found + (all_faults - found) * part * SAMPLE_SHARE) / float(all_faults)

    def _add(self, faults: float, usd: float, worth: float) -> None:
        if faults > 0 and usd > 0:
            band = self._bands[round(math.log2(worth) * _BANDS_A_DOUBLING)]
            band[0] += faults
            band[1] += usd
