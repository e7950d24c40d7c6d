"""Bounded memory of each run: enough to tell a repeated call, and never any content."""

from collections.abc import Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.settings import Settings
from otel_gate.steps.span import Span
from otel_gate.steps.step import Call, Step, Turn
from otel_gate.steps.tools import Toolbox
from otel_gate.steps.values import may_be_cut
from otel_gate.triage.case import Case, Repeat
from otel_gate.triage.effects import (
    IDLE,
    READ_ONLY,
    SEARCH,
    UNKNOWN,
    Effect,
    changes_through_arguments,
    effect_of,
)
from otel_gate.triage.recent import Recent
from otel_gate.triage.results import DATA, NOTHING, PENDING, outcome_of
from otel_gate.triage.rules.declared import declared_failure

MAX_RUNS = 20_000
MAX_CALLS = 100_000
MAX_FORGOTTEN_RUNS = 100_000
MAX_NOTES = 64  # of each kind, in one run
NO_ROOM_NANOSECONDS = 2_000_000

_canonical = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class Asked(Enum):
    """What the model could see when it asked for a call."""

    AFRESH = 1  # a new call, or one after a write or a new message from the user
    AGAIN = 2  # the same call, with nothing changed since
    UNAWARE = 3  # the run has made the call, but not in this model's history


class Run(Struct, gc=False):
    changes: int = 0  # goes up whenever something may have changed
    forgot_at: int = -1  # the value of `changes` at the latest call that was evicted
    model_time: int = 0  # nanoseconds spent in model calls
    tools: Toolbox | None = None
    ran: tuple[str, ...] = ()
    queries: tuple[frozenset[int], ...] = ()
    requests: dict[str, Asked] = {}  # by call id and by tool name

    # Kept by nesting.py
    below: dict[str, int] = {}
    usage_at: int = -1
    answer_at: int = -1
    failure_at: int = -1
    prepaid: tuple[int, int] | None = None


class _Made(Struct, gc=False):
    """The last time that a call was made."""

    run: Run
    result: int | None
    changes: int
    batch: int
    model_time: int
    span_id: str
    parent_id: str
    scope: str
    start: int
    end: int


class Memory:
    def __init__(self, settings: Settings) -> None:
        self.batch = 0  # spans of one batch arrive in order with none missing
        self._settings = settings
        self._runs: Recent[str, Run] = Recent(MAX_RUNS)
        self._forgotten: Recent[int, bool] = Recent(MAX_FORGOTTEN_RUNS)
        self._made: Recent[int, _Made] = Recent(MAX_CALLS)
        self._requested: Recent[int, bool] = Recent(MAX_CALLS)
        self._declared: Recent[int, tuple[int, str, int]] = Recent(MAX_CALLS)

    def run_of(self, trace_id: str) -> Run:
        if (run := self._runs.get(trace_id)) is not None:
            self._runs.refresh(trace_id)
            return run
        run = Run(forgot_at=0) if hash(trace_id) in self._forgotten else Run()
        if evicted := self._runs.put(trace_id, run):
            self._forgotten.put(hash(evicted[0]), True)
        return run

    def model_case(self, step: Step, run: Run) -> Case:
        run.model_time += 0 if step.twin else step.span.end - step.span.start
        if not step.calls:
            return Case(step, self._settings, ran=run.ran)
        run.tools = tools = step.tools
        case = Case(step, self._settings, tools, [self._effect(call, tools) for call in step.calls], ran=run.ran)
        if len(run.requests) > MAX_NOTES:
            run.requests = {}
        for call, effect in zip(step.calls, case.effects, strict=True):
            key = _key(step.span, call.name, call.arguments)
            if key in self._requested:
                self._note_repeat(step, call, run)
                continue
            self._requested.put(key, True)
            if len(step.calls) <= MAX_NOTES:
                run.requests[call.id] = Asked.AFRESH
                run.requests.setdefault(call.name, Asked.AFRESH)
            if effect is SEARCH and _is_rewording(call, run):
                case.repeat = Repeat.SIMILAR
        return case

    def tool_case(self, step: Step, run: Run) -> Case:
        span, result = step.span, step.result
        call = Call(step.tool, step.arguments)
        effect = self._effect(call, run.tools, step.description) if step.kind == "tool" else SEARCH
        outcome = None if result is None else outcome_of(result, step.arguments)
        case = Case(step, self._settings, run.tools, (effect,), outcome)
        worked = step.error is None and outcome in (DATA, PENDING, NOTHING)

        key = _key(span, step.tool, step.arguments)
        before = self._made.get(key)
        asked = run.requests.pop(step.tool, None)
        if step.call_id:
            asked = run.requests.pop(step.call_id, asked)
        digest = hash(result) if worked else None
        if before is not None and before.run is not run:
            before = None
        if before is None:
            if run.forgot_at == run.changes:
                case.repeat = Repeat.UNKNOWN
        elif _same_call_seen_twice(before, span):
            step.twin = before.span_id != span.span_id
            return case
        elif worked and before.result == digest and before.changes == run.changes:
            if outcome is not PENDING and effect is not IDLE and asked is not Asked.AFRESH:
                case.repeat = self._certainty(step, before, asked)
        elif before.result != digest:
            run.changes += 1
        if effect not in READ_ONLY:
            run.changes += 1
            if step.error is None and (worked or result is None) and step.tool not in run.ran:
                run.ran = (*run.ran[-MAX_NOTES:], step.tool[:200])
        place = (span.span_id, span.parent_id, span.scope, span.start, span.end)
        made = _Made(run, digest, run.changes, self.batch, run.model_time, *place)
        if evicted := self._made.put(key, made):
            evicted[1].run.forgot_at = max(evicted[1].run.forgot_at, evicted[1].changes)
        return case

    def declared_case(self, step: Step) -> Case:
        """Declared calls repeat when their tool and argument hash do, unless the earlier one failed."""
        case, facts, span = Case(step, self._settings), step.facts, step.span
        if facts is None or facts.args_hash is None or facts.args_hash == "":
            return case
        tool = facts.claimed_tool or step.tool or ",".join(facts.called_tools or ())
        if not tool:
            return case
        trace = hash(span.trace_id)
        key = hash((trace, str(tool), str(facts.args_hash)))
        if (before := self._declared.get(key)) is not None:
            if before[1] != span.span_id or not span.span_id:
                # An attempt that started later may be the retry of this one, arriving first.
                case.repeat = Repeat.PROVEN if before[2] <= span.start else Repeat.LIKELY
            return case
        # Records with no trace id are one endless run, in which only the latest calls can be repeated.
        if span.trace_id and trace in self._forgotten:
            case.repeat = Repeat.UNKNOWN
        if not declared_failure(case) and (evicted := self._declared.put(key, (trace, span.span_id, span.start))):
            self._forgotten.put(evicted[1][0], True)
        return case

    def _effect(self, call: Call, tools: Toolbox | None, description: str = "") -> Effect:
        facts = self._settings.tools.get(call.name)
        effect = effect_of(call.name, tools.tools.get(call.name) if tools else None, description, facts)
        if effect in READ_ONLY and not (facts and facts.read_only) and changes_through_arguments(call.arguments):
            return UNKNOWN
        return effect

    def _note_repeat(self, step: Step, call: Call, run: Run) -> None:
        if len(step.calls) <= MAX_NOTES and (history := step.history) is not None:
            twice_at_once = sum(_same(call, other) for other in step.calls) > 1
            run.requests[call.id] = asked = Asked.AGAIN if twice_at_once else self._as_seen_in(history, call, run)
            if run.requests.get(call.name) is not Asked.AGAIN:
                run.requests[call.name] = asked

    def _as_seen_in(self, history: Sequence[Turn], call: Call, run: Run) -> Asked:
        """The model's own history is whole and in order, whatever has happened to other spans."""
        heard_user = False
        for turn in reversed(history):
            if heard_user and turn.role == "assistant":
                return Asked.AFRESH
            if any(_same(call, earlier) for earlier in turn.calls):
                return Asked.AGAIN
            if any(self._effect(earlier, run.tools) not in READ_ONLY for earlier in turn.calls):
                return Asked.AFRESH
            heard_user |= turn.role == "user"
        return Asked.UNAWARE

    def _certainty(self, step: Step, before: _Made, asked: Asked | None) -> Repeat | None:
        if asked is Asked.UNAWARE and before.parent_id != step.span.parent_id:
            return None  # another agent in the same trace
        if step.arguments is None or may_be_cut(step.result or "", step.span):
            return Repeat.UNKNOWN
        if isinstance(step.arguments, str) and may_be_cut(step.arguments, step.span):
            return Repeat.UNKNOWN
        if step.span.end < before.start:  # this is the first of the two, arriving second
            return Repeat.LIKELY
        if asked is Asked.AGAIN or before.batch == self.batch:
            return Repeat.PROVEN
        # With no history to go by, the clock can show that model calls left no room for a span that is missing.
        in_model = before.run.model_time - before.model_time
        unexplained = step.span.start - before.end - in_model
        return Repeat.PROVEN if 0 <= unexplained < min(NO_ROOM_NANOSECONDS, in_model // 2) else Repeat.LIKELY


def _key(span: Span, tool: str, arguments: Any) -> int:
    try:
        return hash((span.trace_id, tool, _canonical(arguments)))
    except (ValueError, TypeError):  # half a surrogate pair, or a structured value with keys that are not text
        return hash((span.trace_id, tool, repr(arguments)))


def _same(call: Call, other: Call) -> bool:
    return call.name == other.name and call.arguments == other.arguments


def _same_call_seen_twice(before: _Made, span: Span) -> bool:
    """Two instrumentations, or an MCP client and its server, each make a span for one call."""
    if span.span_id in (before.span_id, before.parent_id) or span.parent_id == before.span_id:
        return True
    return before.scope != span.scope and before.start < span.end and span.start < before.end


def _is_rewording(call: Call, run: Run) -> bool:
    """Whether this query shares most of its words with two earlier ones."""
    values: Sequence[Any] = list(call.arguments.values()) if isinstance(call.arguments, dict) else [call.arguments]
    words = frozenset(hash(word) for text in values[:8] if isinstance(text, str) for word in text[:300].lower().split())
    if len(words) < 4:
        return False
    similar = sum(len(words & earlier) >= 0.7 * len(words | earlier) for earlier in run.queries)
    run.queries = (*run.queries[-3:], words)
    return similar >= 2
