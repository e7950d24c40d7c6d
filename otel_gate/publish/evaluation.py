"""A result or a label, in the terms that all the targets share."""

from typing import Any

from msgspec import Struct

from otel_gate.model.conversation import Outcome, digest_of
from otel_gate.store.deliveries import OutgoingAnswer

NAMES = {"result": "step_soundness", "label": "step_soundness_label"}


class Evaluation(Struct, frozen=True):
    outcome: Outcome
    at: float
    explanation: str | None
    details: dict[str, Any]
    judge: str | None = None  # None for a label
    probability: float | None = None  # that the step is sound

    @property
    def metadata(self) -> dict[str, Any]:
        """For a tool that has no field of its own for the probability."""
        return self.details | ({} if self.probability is None else {"gate.judge.probability": self.probability})


def name_of(outgoing: OutgoingAnswer) -> str:
    return NAMES[outgoing.kind]


def id_of(outgoing: OutgoingAnswer) -> str:
    """The same in every worker and for every version. A tool may delete late, so a removed label's is not reused."""
    return f"otel-gate-{digest_of(outgoing.step.key, outgoing.kind, str(outgoing.removals))}"


def evaluation_of(outgoing: OutgoingAnswer) -> Evaluation:
    step = outgoing.step
    details: dict[str, Any] = {
        "gate.service": outgoing.service,
        "gate.verdict": step.verdict,
        "gate.rule": step.rule,
    }
    if outgoing.kind == "label" and (label := step.label):
        return Evaluation(label.outcome, label.at, label.note or None, details)
    result = step.result
    assert result, "a removal has no evaluation"
    details |= {
        "gate.judge.name": result.judge,
        "gate.judge.calibrated": result.calibrated,
        "error.type": result.error_type,
    }
    for name, answer in result.answers.items():
        details[f"gate.judge.answer.{name}"] = answer.get("choice", answer.get("level", answer.get("noul")))
    known = {name: value for name, value in details.items() if value is not None}
    return Evaluation(result.outcome, result.judged_at, result.explanation, known, result.judge, result.score)
