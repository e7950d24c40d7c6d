"""The user's own rules. They run after the built-in ones, and can read that verdict in `step.decision`."""

from collections.abc import Callable
from typing import Any

from otel_gate.model.decision import UNDECIDED, DecidedStep, Decision
from otel_gate.settings import load_function

_UNRATED_RISK = 0.5  # for a step that the user escalates although the built-in rules had settled it


def own_rule(reference: Any) -> Callable[[DecidedStep], Decision | None]:
    function = load_function(reference, "rules")
    name = getattr(function, "__name__", type(function).__name__).strip("<>")
    reason = f"your rule {name} decided"

    def rule(step: DecidedStep) -> Decision | None:
        try:
            match function(step):
                case None:
                    return None
                case "OK" | "BAD" as verdict:
                    return Decision(verdict, name, reason)
                case "UNCERTAIN":
                    return Decision("UNCERTAIN", name, reason, step.decision.risk or _UNRATED_RISK)
            return Decision("UNCERTAIN", "rule_error", f"your rule {name} returned no verdict", UNDECIDED.risk)
        except Exception as error:
            return rule_error(error, f"your rule {name}")

    return rule


def rule_error(error: Exception, where: str) -> Decision:
    """Only the type is named: the message may quote the span."""
    return Decision("UNCERTAIN", "rule_error", f"{where} raised {type(error).__name__}", UNDECIDED.risk)
