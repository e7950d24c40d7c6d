"""Telling when a call repeats an earlier one, and whether that is proven."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.conversations.runs import MAX_NOTES, Asked, Run
from otel_gate.model.recent import Recent
from otel_gate.model.span import Record, Span
from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.tools import DATA, IDLE, NOTHING, PENDING, READ_ONLY, SEARCH, UNREADABLE, Effect, Outcome
from otel_gate.model.values import may_be_cut

MAX_CALLS = 40_000
NO_ROOM_NANOSECONDS = 2_000_000

_UNSEEN = 0  # in place of a result's hash; a call that failed has None
_canonical = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class Repeat(Enum):
    PROVEN = 1  # the same call gave the same result, and nothing changed between
    LIKELY = 2  # the same, but a span that shows a change may still be on its way
    UNKNOWN = 3  # the memory or the content that would tell is gone
    SIMILAR = 4  # one of several calls that barely differ
    TWIN = 5  # no repeat, but a second span for one call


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


class Repeats:
    def __init__(self) -> None:
        self.batch = 0  # spans of one batch arrive in order with none missing
        self._made: Recent[int, _Made] = Recent(MAX_CALLS)
        self._declared: Recent[int, tuple[int, str, int]] = Recent(MAX_CALLS)
        self._forgotten_traces: Recent[int, bool] = Recent(MAX_CALLS)

    def of_request(
        self, step: Step, run: Run, effects: Sequence[Effect], effect_of: Callable[[Call], Effect]
    ) -> Repeat | None:
        """Note what the model could see, for the tool spans that will follow."""
        repeat = None
        if len(run.requests) > MAX_NOTES:
            run.requests = {}
        for call in step.calls if run.requests else ():
            run.requests.pop(call.name, None)
        for call, effect in zip(step.calls[:MAX_NOTES], effects, strict=False):
            key = _key(step.span, call.name, call.arguments)
            if key not in run.requested and key not in self._made:
                run.requested = (*run.requested[-MAX_NOTES:], key)
                if effect is SEARCH and _is_rewording(call, run):
                    repeat = Repeat.SIMILAR
            elif (history := step.history) is not None:
                twice_at_once = sum(_same(call, other) for other in step.calls) > 1
                asked = Asked.AGAIN if twice_at_once else _as_seen_in(history, call, effect_of)
                if asked is Asked.UNAWARE and _hides_calls(history):
                    continue
                run.requests[call.id] = asked
                if run.requests.get(call.name) is not Asked.AGAIN:
                    run.requests[call.name] = asked
        return repeat

    def of_tool(self, step: Step, run: Run, effect: Effect, outcome: Outcome | None, moves_on: bool) -> Repeat | None:
        """A tool that `moves_on` waits or turns a page, so that the same call after it is a new one."""
        span, key = step.span, _key(step.span, step.tool, step.arguments)
        before = self._made.get(key)
        if before is not None and before.run is not run:
            before = None
        if before is not None and _same_call_seen_twice(before, span):
            return Repeat.TWIN if before.span_id != span.span_id else None
        asked = run.requests.pop(step.tool, None)
        if step.call_id:
            asked = run.requests.pop(step.call_id, asked)
        result = None
        if step.error is None:
            worked = outcome is DATA or outcome is PENDING or outcome is NOTHING
            result = hash(step.result) or 1 if worked else _UNSEEN if outcome in (None, UNREADABLE) else None

        name = step.tool[:200]
        run.changes += moves_on
        repeat = None
        if before is None:
            tool, latest_result, blind = run.latest_call
            may_match = tool == step.tool and (blind or step.arguments is None) and latest_result in (result, _UNSEEN)
            repeat = Repeat.UNKNOWN if may_match or run.forgot_at == run.changes else None
        elif result and before.result in (result, _UNSEEN):
            if before.changes == run.changes and outcome is not PENDING and effect is not IDLE:
                repeat = self._certainty(step, before, asked)
        elif result != _UNSEEN:
            run.changes += 1
        if effect not in READ_ONLY:
            run.changes += 1
            if result is not None and step.tool not in run.ran:
                run.ran = (*run.ran[-MAX_NOTES:], name)
        run.latest_call = (name, result, step.arguments is None)

        place = (span.span_id, span.parent_id, span.scope, span.start, span.end)
        if evicted := self._made.put(key, _Made(run, result, run.changes, self.batch, run.model_time, *place)):
            evicted[1].run.forgot_at = max(evicted[1].run.forgot_at, evicted[1].changes)
        return repeat

    def of_declared(self, step: Step, facts: Record, failed: bool) -> Repeat | None:
        """Declared calls repeat when their tool and argument hash do. After a failure that is a retry."""
        span, tool = step.span, facts.claimed_tool or step.tool or facts.called_tools
        if not tool:
            return None
        trace = hash(span.trace_id)
        key = hash((trace, str(tool), str(facts.args_hash)))
        if (before := self._declared.get(key)) is not None:
            if span.span_id and span.span_id == before[1]:
                return None
            # An attempt that started later may be the retry of this one, arriving first.
            return Repeat.PROVEN if before[2] <= span.start else Repeat.LIKELY
        evicted = None if failed else self._declared.put(key, (trace, span.span_id, span.start))
        # Records with no trace id are one endless run, in which only the latest calls can be repeated.
        forgotten = span.trace_id and trace in self._forgotten_traces
        if evicted and evicted[1][0]:
            self._forgotten_traces.put(evicted[1][0], True)
        return Repeat.UNKNOWN if forgotten else None

    def _certainty(self, step: Step, before: _Made, asked: Asked | None) -> Repeat | None:
        span = step.span
        if asked is Asked.AFRESH or (asked is Asked.UNAWARE and before.parent_id != span.parent_id):
            return None  # the second is another agent's call in the same trace
        if before.result == _UNSEEN or step.arguments is None or may_be_cut(step.result or "", span):
            return Repeat.UNKNOWN
        if isinstance(step.arguments, str) and may_be_cut(step.arguments, span):
            return Repeat.UNKNOWN
        if span.end < before.start:  # this is the first of the two, arriving second
            return Repeat.LIKELY
        if asked is Asked.AGAIN or before.batch == self.batch:
            return Repeat.PROVEN
        # With no history to go by, the clock can show that model calls left no room for a span that is missing.
        in_model = before.run.model_time - before.model_time
        unexplained = span.start - before.end - in_model
        return Repeat.PROVEN if 0 <= unexplained < min(NO_ROOM_NANOSECONDS, in_model // 2) else Repeat.LIKELY


def _as_seen_in(history: Sequence[Turn], call: Call, effect_of: Callable[[Call], Effect]) -> Asked:
    """The model's own history is whole and in order, whatever has happened to other spans."""
    heard_user = False
    for turn in reversed(history):
        if heard_user and turn.role == "assistant":
            return Asked.AFRESH
        if any(_same(call, earlier) for earlier in turn.calls):
            return Asked.AGAIN
        if any(effect_of(earlier) not in READ_ONLY for earlier in turn.calls):
            return Asked.AFRESH
        heard_user |= turn.role == "user"
    return Asked.UNAWARE


def _hides_calls(history: Sequence[Turn]) -> bool:
    """Some histories show results and not the calls that gave them."""
    return any(turn.role == "tool" for turn in history) and not any(turn.calls for turn in history)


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
    words = frozenset(hash(w) for text in values[:8] if isinstance(text, str) for w in text[:300].lower().split()[:20])
    if len(words) < 4:
        return False
    similar = sum(len(words & earlier) >= 0.7 * len(words | earlier) for earlier in run.queries)
    run.queries = (*run.queries[-2:], words)
    return similar >= 2
