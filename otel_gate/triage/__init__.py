"""Rules and risk. Pure: no I/O, clock or randomness."""

from msgspec.structs import asdict

from otel_gate.conversations.memory import Memory
from otel_gate.conversations.repeats import Repeat
from otel_gate.conversations.runs import Run
from otel_gate.model.decision import UNDECIDED, DecidedStep, Decision, Triaged
from otel_gate.model.errors import SettingsError
from otel_gate.model.span import Record
from otel_gate.model.step import Call, Step
from otel_gate.model.tools import SEARCH
from otel_gate.model.values import as_text
from otel_gate.settings import Settings, did_you_mean
from otel_gate.triage.case import Case
from otel_gate.triage.effects import effect_of_call, moves_on
from otel_gate.triage.results import outcome_of
from otel_gate.triage.rules import RULES, SWITCHABLE
from otel_gate.triage.rules.declared import FAILURES
from otel_gate.triage.rules.own import own_rule, rule_error
from otel_gate.triage.schemas import conforms


class Triage:
    def __init__(self, settings: Settings, memory: Memory) -> None:
        _check(settings)
        self._settings, self._memory = settings, memory
        self._own_rules = [own_rule(rule) for rule in settings.rules]
        self._rules = {
            kind: tuple(rule for rule in rules if rule.__name__ not in settings.rules_off)
            for kind, rules in RULES.items()
        }

    def decide(self, step: Step) -> Triaged | None:
        """None when the step is a wrapper that adds nothing."""
        run = self._memory.runs.of(step.span.trace_id)
        if (placed := self._memory.place(step, run)) is None:
            return None
        step, billed, twin = placed
        try:
            kind, case = self._case(step, run, twin)
            twin = twin or case.repeat is Repeat.TWIN
            decision = UNDECIDED if kind == "declared" else self._first(kind, case)
            if step.facts is not None:
                declared = self._declared(step, step.facts)
                # Proof of a fault stands, whichever side has it. Otherwise a declared output has the last word.
                if decision.verdict != "BAD" and (declared is not UNDECIDED or step.facts.output is not ...):
                    decision = declared
        except Exception as error:
            decision = rule_error(error, "a rule")
        if self._own_rules:
            decision = self._by_own_rules(step, decision)
        self._memory.note_verdict(step, run, decision.verdict)
        return Triaged(step, decision, billed, twin)

    def decide_record(self, step: Step) -> Triaged:
        """A flat record has no spans around it."""
        decision = self._declared(step, step.facts or Record())
        if self._own_rules:
            decision = self._by_own_rules(step, decision)
        return Triaged(step, decision, step.cost is not None)

    def _case(self, step: Step, run: Run, twin: bool) -> tuple[str, Case]:
        """Which of the lists in RULES applies, and what its rules are given."""
        kind, settings, repeats = step.kind, self._settings, self._memory.repeats
        if kind == "model":
            run.model_time += 0 if twin else step.span.end - step.span.start
            if not step.calls:
                case = Case(step, settings, ran=run.ran, used_tools=bool(run.latest_call[0]))
                return "silent" if step.text is None else "reply", case
            run.tools = tools = step.tools
            effects = [effect_of_call(call, tools, settings) for call in step.calls]
            repeat = repeats.of_request(step, run, effects, lambda call: effect_of_call(call, tools, settings))
            return "request", Case(step, settings, tools, effects, None, repeat, run.ran)
        if kind == "tool" or kind == "retrieval":
            call = Call(step.tool, step.arguments)
            effect = effect_of_call(call, run.tools, settings, step.description) if kind == "tool" else SEARCH
            outcome = None if step.result is None else outcome_of(step.result, step.arguments)
            repeat = repeats.of_tool(step, run, effect, outcome, moves_on(step.tool[:200]))
            return "tool", Case(step, settings, run.tools, (effect,), outcome, repeat)
        return kind, Case(step, settings)

    def _declared(self, step: Step, facts: Record) -> Decision:
        case = Case(step, self._settings, facts=facts)
        decision = self._first("declared", case)
        if facts.args_hash is not None and facts.args_hash != "":
            case.repeat = self._memory.repeats.of_declared(step, facts, decision.rule in FAILURES)
            if case.repeat and decision.verdict != "BAD":
                return self._first("repeated", case, decision)
        return decision

    def _first(self, kind: str, case: Case, otherwise: Decision = UNDECIDED) -> Decision:
        for rule in self._rules[kind]:
            if (decision := rule(case)) is not None:
                return decision
        return otherwise

    def _by_own_rules(self, step: Step, decision: Decision) -> Decision:
        decided = DecidedStep(**asdict(step), decision=decision)
        return next(filter(None, (rule(decided) for rule in self._own_rules)), decision)


def _check(settings: Settings) -> None:
    for name in settings.rules_off:
        if name not in SWITCHABLE:
            hint = did_you_mean(name, SWITCHABLE) or f"; choose from {', '.join(sorted(SWITCHABLE))}"
            raise SettingsError(f"rules_off: {name!r} is not a rule that can be switched off{hint}")
    for name, facts in settings.tools.items():
        if facts.result_schema is not None and conforms(None, as_text(facts.result_schema)) is None:
            raise SettingsError(f"tools.{name}.result_schema: not a JSON Schema, or recursive, remote or too large")
