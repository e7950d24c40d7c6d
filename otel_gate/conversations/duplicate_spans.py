"""One model call that two instrumentations have each reported, with neither span inside the other."""

from msgspec import Struct

from otel_gate.model.recent import Recent
from otel_gate.model.step import Step

MAX_CALLS = 10_000
MAX_COVERED = 1_000


class _ReportedCall(Struct, gc=False):
    trace_id: str
    is_root: bool
    service: str
    scope: str
    start: int
    end: int
    response_id: str
    billed: bool
    has_output: bool


class DuplicateSpans:
    def __init__(self) -> None:
        self._by_response: Recent[str, _ReportedCall] = Recent(MAX_CALLS)
        self._by_usage: Recent[tuple[int, int], dict[str, list[_ReportedCall]]] = Recent(MAX_CALLS // 5)
        # The (service, scope) of spans with no content whose calls another instrumentation has recorded in full.
        self._covered: Recent[tuple[str, str], bool] = Recent(MAX_COVERED)

    def is_covered(self, step: Step) -> bool:
        """The Anthropic SDK's own span is on by default, has no content, and closes before the one that has."""
        span = step.span
        return step.text is None and not span.dropped and (span.service, span.scope) in self._covered

    def match(self, step: Step) -> tuple[bool, bool]:
        """Whether another instrumentation has reported this call as fully, and whether that report had its cost."""
        span = step.span
        place = (span.trace_id, not span.parent_id, span.service, span.scope, span.start, span.end)
        this = _ReportedCall(*place, step.response_id, step.has_cost, step.text is not None)
        if step.response_id:
            other = self._by_response.get(step.response_id)
            # Some local servers reuse ids, so the id alone is not proof.
            if other is not None and (
                other.scope != this.scope or (other.start <= this.end and this.start <= other.end)
            ):
                paid, other.billed = other.billed, other.billed or this.billed
                return self._adds_nothing(step, other), paid
            self._by_response.put(step.response_id, this)
        if step.usage is None:
            return False, False
        counts = (step.usage.input, step.usage.output)
        if (by_scope := self._by_usage.get(counts)) is None:
            self._by_usage.put(counts, by_scope := {})
        if len(by_scope) > (span.scope in by_scope):
            for scope, others in tuple(by_scope.items()):
                for other in tuple(others) if scope != span.scope else ():
                    if this.start < other.end and other.start < this.end and _same_call(this, other):
                        other.end = -1  # it can be matched only once
                        return self._adds_nothing(step, other), True
        if (reports := by_scope.get(span.scope)) is not None:
            reports.append(this)
            del reports[:-16]
        elif len(by_scope) < 8:
            by_scope[span.scope] = [this]
        return False, False

    def _adds_nothing(self, step: Step, other: _ReportedCall) -> bool:
        if other.has_output or step.text is None:
            return True
        if other.scope != step.span.scope:
            self._covered.put((step.span.service, other.scope), True)
        return False


def _same_call(this: _ReportedCall, other: _ReportedCall) -> bool:
    """For spans with equal token counts: one encloses the other."""
    if this.response_id and this.response_id[:4] == other.response_id[:4] and this.response_id != other.response_id:
        return False
    outer, inner = (this, other) if this.start <= other.start else (other, this)
    if not inner.start < inner.end <= outer.end:
        return False
    if this.trace_id == other.trace_id or this.is_root or other.is_root:
        return True
    # Two traces that each have their own parents may be two runs, so the spans must also nearly coincide.
    return this.service == other.service and 2 * (inner.end - inner.start) >= outer.end - outer.start
