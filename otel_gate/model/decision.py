"""What the gate concludes about a step."""

from typing import Literal

from msgspec import Struct

from otel_gate.model.step import Step

Verdict = Literal["OK", "BAD", "UNCERTAIN"]

ALARM = 0.85  # the risk of a fault that is likely but not proven; no estimate reaches 0.8, where alarms start
TAGS = ("gate.verdict", "gate.rule", "gate.reason", "gate.risk")


class Decision(Struct, frozen=True, gc=False):
    verdict: Verdict
    rule: str
    reason: str  # may name tools, but never quotes arguments, results or answers
    risk: float = 0.0

    def tags(self) -> dict[str, str | float]:
        """The attributes that go on the span."""
        tags: dict[str, str | float] = {"gate.verdict": self.verdict, "gate.rule": self.rule}
        if self.verdict != "OK":
            tags["gate.reason"] = self.reason
        if self.verdict == "UNCERTAIN":
            tags["gate.risk"] = self.risk
        return tags


UNDECIDED = Decision("UNCERTAIN", "unverified", "no rule could prove this step right or wrong", 0.05)


class Triaged(Struct, frozen=True, gc=False):
    """A step, and the gate's conclusions."""

    step: Step
    decision: Decision
    billed: bool = False  # this is the one span that carries its call's cost
    is_duplicate: bool = False  # another span already reported this call
    resent: bool = False  # the gate has had this very span before
    is_awaited: bool = False  # it has no content, which log records may yet bring
    is_late: bool = False  # they have brought it, after the span was tagged and counted


class DecidedStep(Step, frozen=True, gc=False):
    """What a user's own rule is given: the step, and what the built-in rules made of it."""

    decision: Decision = UNDECIDED
