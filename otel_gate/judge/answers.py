"""What a judge returns. Answers encode to Jev's JSON."""

from typing import Any

from msgspec import Struct, field, to_builtins


class YesNoAnswer(Struct, frozen=True, tag_field="type", tag="noul"):
    probability: float = field(name="noul")  # of yes


class ChoiceAnswer(Struct, frozen=True, tag_field="type", tag="choice"):
    choice: str
    confidence: float
    probabilities: dict[str, float]


class ScoreAnswer(Struct, frozen=True, tag_field="type", tag="score"):
    score: float  # the mean level, weighted by probability
    level: int  # the level picked
    confidence: float
    probabilities: dict[int, float]
    legend: dict[int, Any]


Answer = YesNoAnswer | ChoiceAnswer | ScoreAnswer


class Receipt(Struct, frozen=True, kw_only=True):
    """What one call took, over all its attempts."""

    backend: str
    model: str
    input_tokens: int | None  # None when the server reported no count
    output_tokens: int | None
    cost: float | None  # USD; None when the price is unknown
    retries: int  # requests after the first
    format_failures: int  # replies that did not answer the questions
    waiting_seconds: float  # on rate limits, failed requests and, where the server reports it, its queue
    working_seconds: float


class Reply(Receipt, frozen=True, kw_only=True):
    answers: dict[str, Answer]
    calibrated: bool  # False: the distributions are constructed, and only the picks count


class Explanation(Receipt, frozen=True, kw_only=True):
    text: str


def to_wire(receipt: Receipt) -> dict[str, Any]:
    """Jev's reply, with the fields that Jev lacks beside its own."""
    fields: dict[str, Any] = to_builtins(receipt, str_keys=True)
    fields["usage"] = {name: fields.pop(name) for name in ("input_tokens", "output_tokens")}
    return fields
