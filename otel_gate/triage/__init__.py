"""Rules, bounded run memory and risk. Pure: no I/O, clock or randomness."""

from collections.abc import Callable
from typing import Any

from otel_gate.errors import SettingsError
from otel_gate.settings import Settings, did_you_mean, load_function
from otel_gate.steps.step import UNDECIDED, Decision, Step
from otel_gate.steps.values import as_text
from otel_gate.triage.case import Case
from otel_gate.triage.memory import Memory
from otel_gate.triage.nesting import Nesting, note_verdict
from otel_gate.triage.rules import RULES, SWITCHABLE
from otel_gate.triage.schemas import conforms


def rule_error(error: BaseException, where: str = "a rule") -> Decision:
    return Decision("UNCERTAIN", "rule_error", f"{where} raised {type(error).__name__}", 0.05)


class Triage:
    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self.memory = Memory(settings)
        self._nesting = Nesting()
        self._own_rules = [_own_rule(load_function(rule, "rules")) for rule in settings.rules]
        self._rules = {
            kind: tuple(rule for rule in rules if rule.__name__ not in settings.rules_off)
            for kind, rules in RULES.items()
        }

    def decide(self, step: Step) -> Step | None:
        """Return the step with its decision, or None when it is a wrapper that adds nothing."""
        run = self.memory.run_of(step.span.trace_id)
        if (placed := self._nesting.place(step, run)) is None:
            return None
        step, kind = placed, placed.kind
        try:
            decision = UNDECIDED
            if kind == "model":
                shape = "request" if step.calls else "silent" if step.text is None else "reply"
                decision = self._first(shape, self.memory.model_case(step, run))
            elif kind == "tool" or kind == "retrieval":
                decision = self._first(kind, self.memory.tool_case(step, run))
            elif kind != "declared":
                decision = self._first(kind, self.memory.declared_case(step))
            if step.facts is not None:
                declared = self._first("declared", self.memory.declared_case(step))
                # Proof of a fault stands, whichever side has it. Otherwise a declared output has the last word.
                if decision.verdict != "BAD" and (declared is not UNDECIDED or step.facts.output is not ...):
                    decision = declared
            step.decision = decision
        except Exception as error:
            step.decision = rule_error(error)
        if self._own_rules:
            self._apply_own_rules(step)
        note_verdict(step, run)
        return step

    def decide_record(self, step: Step) -> Step:
        """A flat record has no spans around it."""
        step.billed = step.cost is not None
        step.decision = self._first("declared", self.memory.declared_case(step))
        if self._own_rules:
            self._apply_own_rules(step)
        return step

    def _first(self, kind: str, case: Case) -> Decision:
        for rule in self._rules[kind]:
            if (decision := rule(case)) is not None:
                return decision
        return UNDECIDED

    def _apply_own_rules(self, step: Step) -> None:
        for rule in self._own_rules:
            if (decision := rule(step)) is not None:
                step.decision = decision
                return


def _own_rule(function: Callable[[Step], Any]) -> Callable[[Step], Decision | None]:
    name = getattr(function, "__name__", type(function).__name__).strip("<>")

    def rule(step: Step) -> Decision | None:
        try:
            match function(step):
                case None:
                    return None
                case "OK" | "BAD" as verdict:
                    return Decision(verdict, name, f"your rule {name} decided")
                case "UNCERTAIN":
                    return Decision("UNCERTAIN", name, f"your rule {name} decided", step.decision.risk or 0.5)
                case other:
                    reason = f"your rule {name} returned a {type(other).__name__} that is not a verdict"
                    return Decision("UNCERTAIN", "rule_error", reason, 0.05)
        except Exception as error:
            return rule_error(error, f"your rule {name}")

    return rule


def _check(settings: Settings) -> None:
    for name in settings.rules_off:
        if name not in SWITCHABLE:
            hint = did_you_mean(name, SWITCHABLE) or f"; choose from {', '.join(sorted(SWITCHABLE))}"
            raise SettingsError(f"rules_off: {name!r} is not a rule that can be switched off{hint}")
    for name, facts in settings.tools.items():
        if facts.result_schema is not None and conforms(None, as_text(facts.result_schema)) is None:
            raise SettingsError(f"tools.{name}.result_schema: not a JSON Schema, or recursive, remote or too large")
