"""Rules, bounded run memory and risk. Pure: no I/O, clock or randomness."""

from otel_gate.errors import SettingsError
from otel_gate.settings import Settings, did_you_mean
from otel_gate.steps.span import Record
from otel_gate.steps.step import UNDECIDED, Call, Decision, Step
from otel_gate.steps.values import as_text
from otel_gate.triage.case import Case
from otel_gate.triage.effects import SEARCH, effect_of_call
from otel_gate.triage.memory import Run, Runs
from otel_gate.triage.nesting import Nesting, note_verdict
from otel_gate.triage.repeats import Repeats
from otel_gate.triage.results import outcome_of
from otel_gate.triage.rules import RULES, SWITCHABLE
from otel_gate.triage.rules.declared import FAILURES
from otel_gate.triage.rules.own import own_rule, rule_error
from otel_gate.triage.schemas import conforms


class Triage:
    def __init__(self, settings: Settings) -> None:
        _check(settings)
        self.repeats = Repeats()
        self._settings, self._runs, self._nesting = settings, Runs(), Nesting()
        self._own_rules = [own_rule(rule) for rule in settings.rules]
        self._rules = {
            kind: tuple(rule for rule in rules if rule.__name__ not in settings.rules_off)
            for kind, rules in RULES.items()
        }

    def decide(self, step: Step) -> Step | None:
        """Return the step with its decision, or None when it is a wrapper that adds nothing."""
        run = self._runs.of(step.span.trace_id)
        if (placed := self._nesting.place(step, run)) is None:
            return None
        step = placed
        try:
            step.decision = self._derived(step, run)
            if step.facts is not None:
                declared = self._declared(step, step.facts)
                # Proof of a fault stands, whichever side has it. Otherwise a declared output has the last word.
                if step.decision.verdict != "BAD" and (declared is not UNDECIDED or step.facts.output is not ...):
                    step.decision = declared
        except Exception as error:
            step.decision = rule_error(error, "a rule")
        if self._own_rules:
            self._apply_own_rules(step)
        note_verdict(step, run)
        return step

    def decide_record(self, step: Step) -> Step:
        """A flat record has no spans around it."""
        step.billed = step.cost is not None
        step.decision = self._declared(step, step.facts or Record())
        if self._own_rules:
            self._apply_own_rules(step)
        return step

    def _derived(self, step: Step, run: Run) -> Decision:
        kind, settings = step.kind, self._settings
        if kind == "model":
            run.model_time += 0 if step.twin else step.span.end - step.span.start
            if not step.calls:
                case = Case(step, settings, ran=run.ran, used_tools=bool(run.latest_call[0]))
                return self._first("silent" if step.text is None else "reply", case)
            run.tools = tools = step.tools
            case = Case(step, settings, tools, [effect_of_call(c, tools, settings) for c in step.calls], ran=run.ran)
            case.repeat = self.repeats.of_request(case, run)
            return self._first("request", case)
        if kind == "tool" or kind == "retrieval":
            call = Call(step.tool, step.arguments)
            effect = effect_of_call(call, run.tools, settings, step.description) if kind == "tool" else SEARCH
            outcome = None if step.result is None else outcome_of(step.result, step.arguments)
            case = Case(step, settings, run.tools, (effect,), outcome)
            case.repeat = self.repeats.of_tool(case, run)
            return self._first("tool", case)
        return UNDECIDED if kind == "declared" else self._first(kind, Case(step, settings))

    def _declared(self, step: Step, facts: Record) -> Decision:
        case = Case(step, self._settings, facts=facts)
        decision = self._first("declared", case)
        if facts.args_hash is not None and facts.args_hash != "":
            case.repeat = self.repeats.of_declared(step, facts, decision.rule in FAILURES)
            if case.repeat and decision.verdict != "BAD":
                return self._first("repeated", case, decision)
        return decision

    def _first(self, kind: str, case: Case, otherwise: Decision = UNDECIDED) -> Decision:
        for rule in self._rules[kind]:
            if (decision := rule(case)) is not None:
                return decision
        return otherwise

    def _apply_own_rules(self, step: Step) -> None:
        for rule in self._own_rules:
            if (decision := rule(step)) is not None:
                step.decision = decision
                return


def _check(settings: Settings) -> None:
    for name in settings.rules_off:
        if name not in SWITCHABLE:
            hint = did_you_mean(name, SWITCHABLE) or f"; choose from {', '.join(sorted(SWITCHABLE))}"
            raise SettingsError(f"rules_off: {name!r} is not a rule that can be switched off{hint}")
    for name, facts in settings.tools.items():
        if facts.result_schema is not None and conforms(None, as_text(facts.result_schema)) is None:
            raise SettingsError(f"tools.{name}.result_schema: not a JSON Schema, or recursive, remote or too large")
