"""What the gate hands to a queue."""

from typing import Any

from msgspec import Struct


class Job(Struct, gc=False):
    """One step for the judge. Its verdict is UNCERTAIN, or OK or BAD when it was sampled for audit."""

    trace_id: str
    span_id: str
    service: str
    verdict: str
    rule: str
    reason: str
    risk: float
    evidence: dict[str, Any]  # masked and size-capped; holds no ids or times, so equal steps have equal evidence
    response_id: str = ""


class Charge(Struct, gc=False):
    """The production cost of one span. A queue adds it to its ledger once, however often it is sent."""

    trace_id: str
    span_id: str
    usd: float
