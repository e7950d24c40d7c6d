"""Telling when a call repeats an earlier one, and whether that is proven."""

import re
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.conversations.history import is_long
from otel_gate.conversations.runs import MAX_NOTES, Asked, Run
from otel_gate.model.recent import Recent
from otel_gate.model.span import Record, Span
from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.tools import DATA, IDLE, NOTHING, PENDING, READ_ONLY, SEARCH, UNCLEAR, UNREADABLE, Effect, Outcome
from otel_gate.model.values import may_be_cut

MAX_CALLS = 40_000
NO_ROOM_NANOSECONDS = 2_000_000
LONGEST_COMPARED = 200_000  # longer results are compared by a sample, which proves nothing
LONGEST_STEADIED = 4_000

_UNSEEN = 0  # in place of a result's hash; a call that failed has None
_canonical = msgspec.json.Encoder(order="sorted", enc_hook=str).encode
# Times of day, durations, epoch times and generated ids, and the fields that are named for them.
_VOLATILE = re.compile(
    r"\d\d?:\d\d(?::\d\d)?(?:[.,]\d+)?|(?<![\d.])[\d.]++ ?(?:[mµn]?s|sec(?:ond)?s?|[毫ミリ]*秒)\b"
    r"|\b1\d{9}(?:\d{3})*(?:\.\d+)?\b"
    r"|\b(?=[a-f-]{0,40}\d)(?=[\d-]{0,40}[a-f])[\da-f][\da-f-]{5,}\b"
    r"""|(?:id|time|timestamp|elapsed|duration|took|latency|[_ ]ms|_at|seconds)["']?[:=] ?["']?[\w.:+-]+""",
    re.IGNORECASE,
).sub


class Repeat(Enum):
    PROVEN = 1  # the same call gave the same result, and nothing changed between
    LIKELY = 2  # the same, but a span that shows a change may still be on its way
    UNKNOWN = 3  # the memory or the content that would tell is gone
    SIMILAR = 4  # one of several calls that barely differ
    TWIN = 5  # no repeat, but a second span for one call
    CYCLE = 6  # at least the third time, with nothing new between but times and ids
    FRUITLESS = 7  # the same call gave the same result, though something may have changed between


class _Made(Struct, gc=False):
    """The last time that a call was made."""

    run: Run
    result: int | None
    steady: int | None  # the result's hash without times and ids, which is worked out only from the second time on
    changes: int
    news: int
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
            elif asked := _how_asked(step, call, effect_of):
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
        result, steady = _result_hash(step, outcome), None
        waits = moves_on or effect is IDLE or outcome is PENDING
        if before is None:
            repeat = Repeat.UNKNOWN if _may_have_been_made(step, run, result) else None
        else:
            steady = _steady_hash(step)
            repeat = None if waits else self._repeat(step, before, asked, result, steady)
            run.changes += not (result and before.result in (result, _UNSEEN)) and result != _UNSEEN
        run.news += before is None or waits or (before.result != result and before.steady != steady)
        run.changes += moves_on or effect not in READ_ONLY
        if moves_on:
            run.waited_at = run.changes
        run.latest_call = (step.tool[:200], result, step.arguments is None)

        place = (span.span_id, span.parent_id, span.scope, span.start, span.end)
        made = _Made(run, result, steady, run.changes, run.news, self.batch, run.model_time, *place)
        if evicted := self._made.put(key, made):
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

    def _repeat(
        self, step: Step, before: _Made, asked: Asked | None, result: int | None, steady: int | None
    ) -> Repeat | None:
        run = before.run
        if asked is Asked.PROMPTED or run.waited_at > before.changes:
            return None
        if asked is Asked.UNAWARE and before.parent_id != step.span.parent_id:
            return None  # the second is another agent's call in the same trace
        is_same = bool(result) and before.result in (result, _UNSEEN)
        if is_same and before.changes == run.changes and asked is not Asked.AFTER_WRITE:
            return self._certainty(step, before, asked)
        if steady is not None and before.steady == steady and before.news == run.news:
            return Repeat.CYCLE
        return Repeat.FRUITLESS if is_same and before.result == result and step.arguments is not None else None

    def _certainty(self, step: Step, before: _Made, asked: Asked | None) -> Repeat:
        span, result = step.span, step.result or ""
        if before.result == _UNSEEN or step.arguments is None or may_be_cut(result[:LONGEST_COMPARED], span):
            return Repeat.UNKNOWN
        if isinstance(step.arguments, str) and may_be_cut(step.arguments, span):
            return Repeat.UNKNOWN
        if before.steady is None and result in ("", "[]", "{}"):
            return Repeat.FRUITLESS  # one more try for a call that found nothing
        if span.end < before.start or len(result) > LONGEST_COMPARED:  # the first of the two may arrive second
            return Repeat.LIKELY
        if asked is Asked.AGAIN or before.batch == self.batch:
            return Repeat.PROVEN
        # With no history to go by, the clock can show that model calls left no room for a span that is missing.
        in_model = before.run.model_time - before.model_time
        unexplained = span.start - before.end - in_model
        return Repeat.PROVEN if 0 <= unexplained < min(NO_ROOM_NANOSECONDS, in_model // 2) else Repeat.LIKELY


def _result_hash(step: Step, outcome: Outcome | None) -> int | None:
    if step.error is not None:
        return None
    if step.result is None or outcome is UNREADABLE:
        return _UNSEEN
    if outcome is DATA or outcome is NOTHING or outcome is UNCLEAR or outcome is PENDING:
        return hash(step.result[:: 1 + len(step.result) // LONGEST_COMPARED]) or 1
    return None


def _steady_hash(step: Step) -> int | None:
    """Times and ids are taken out of the two ends of a result, where tools put them."""
    if (text := step.result) is None or step.arguments is None:
        return None
    half = LONGEST_STEADIED // 2
    if len(text) <= LONGEST_STEADIED:
        return hash(_VOLATILE("", text))
    return hash((len(text) // half, _VOLATILE("", text[:half])[: half // 2], _VOLATILE("", text[-half:])[-half // 2 :]))


def _may_have_been_made(step: Step, run: Run, result: int | None) -> bool:
    """The earlier call may have been evicted, or its arguments not recorded."""
    tool, latest_result, blind = run.latest_call
    may_match = tool == step.tool and (blind or step.arguments is None) and latest_result in (result, _UNSEEN)
    return may_match or run.forgot_at == run.changes


def _how_asked(step: Step, call: Call, effect_of: Callable[[Call], Effect]) -> Asked | None:
    if sum(_same(call, other) for other in step.calls) > 1:
        return Asked.AGAIN
    if is_long(step):
        return Asked.AFTER_WRITE
    if (history := step.history) is None:
        return None
    asked = _as_seen_in(history, call, effect_of)
    return None if asked is Asked.UNAWARE and _hides_calls(history) else asked


def _as_seen_in(history: Sequence[Turn], call: Call, effect_of: Callable[[Call], Effect]) -> Asked:
    """The model's own history is whole and in order, whatever has happened to other spans."""
    heard_user = wrote = False
    for turn in reversed(history):
        if heard_user and turn.role == "assistant" and not turn.calls:
            return Asked.PROMPTED
        if any(_same(call, earlier) for earlier in turn.calls):
            return Asked.AFTER_WRITE if wrote or heard_user else Asked.AGAIN
        wrote = wrote or any(effect_of(earlier) not in READ_ONLY for earlier in turn.calls)
        heard_user |= turn.role == "user"
    return Asked.AFTER_WRITE if wrote else Asked.UNAWARE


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
