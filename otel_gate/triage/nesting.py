"""Counting each call once: which wrappers are steps, and which span carries a call's cost."""

from msgspec import Struct

from otel_gate.steps.span import Span
from otel_gate.steps.step import Step
from otel_gate.steps.values import as_name
from otel_gate.triage.memory import MAX_NOTES, Run
from otel_gate.triage.recent import Recent

MAX_CALLS = 10_000
MAX_COVERED = 1_000

# What the spans below a span have already reported.
_USAGE, _ANSWER, _MODEL_CALL = 1, 2, 4
# Frameworks raise these to pause a run or hand it over.
_CONTROL_FLOW = (
    "GraphInterrupt",
    "NodeInterrupt",
    "ParentCommand",
    "CallDeferred",
    "ApprovalRequired",
    "GeneratorExit",
)


class _Reported(Struct, gc=False):
    trace_id: str
    is_root: bool
    scope: str
    start: int
    end: int
    response_id: str
    billed: bool
    has_output: bool


class Nesting:
    def __init__(self) -> None:
        self._by_response: Recent[str, _Reported] = Recent(MAX_CALLS)
        self._by_usage: Recent[tuple[int, int], dict[str, list[_Reported]]] = Recent(MAX_CALLS // 5)
        # The (service, scope) of spans with no content whose calls another instrumentation has recorded in full.
        self._covered: Recent[tuple[str, str], bool] = Recent(MAX_COVERED)

    def place(self, step: Step, run: Run) -> Step | None:
        """Return the step with `billed` and `twin` set, or None when the spans below it said it all."""
        span = step.span
        below = run.below.pop(span.span_id, 0)
        if step.error and step.error.endswith(_CONTROL_FLOW):
            step.error = None
        if span.events and step.kind == "tool" and step.result is None and step.facts is None and _paused(span):
            step.kind = "wrapper"  # it runs again when the run resumes
        placed: Step | None = step
        if step.kind == "wrapper":
            # Spans that the gate never sees, such as HTTP ones, break the chain of parents; times bridge them.
            below |= _USAGE * (run.usage_at >= span.start) | _ANSWER * (run.answer_at >= span.start)
            placed = self._wrapper(step, run, below)
            carried = below & ~_MODEL_CALL
        elif step.kind == "model":
            placed = self._model_call(step, run, below)
            carried = below | _MODEL_CALL
        else:
            # A cost on an agent's span is a total, even one that the user declared.
            is_total = step.stands_in or step.cost is None
            step.billed = _has_cost(step) and not (is_total and below & _USAGE)
            carried = below & ~_MODEL_CALL
        if placed is not None:
            carried |= _USAGE * (placed.billed and placed.kind in ("model", "declared"))
            carried |= _ANSWER * (placed.text is not None)
        if carried and span.parent_id:
            if len(run.below) >= MAX_NOTES:
                run.below = {}
            run.below[span.parent_id] = run.below.get(span.parent_id, 0) | carried
        return placed

    def _wrapper(self, step: Step, run: Run, below: int) -> Step | None:
        span = step.span
        new_error = step.error is not None and run.failure_at < span.start
        if below & (_USAGE | _ANSWER) != _USAGE | _ANSWER and (whole := step.read_as_model(span)):
            whole.billed = not below & _USAGE and _has_cost(whole) and not self._is_twin(whole)[1]
            if whole.billed:
                run.prepaid = (span.start, span.end)
            if whole.billed or (whole.text and not below & _ANSWER):
                whole.error, whole.stands_in = step.error, True
                return whole
        return step if new_error else None

    def _model_call(self, step: Step, run: Run, below: int) -> Step | None:
        span = step.span
        if below & _MODEL_CALL:  # a framework's span around the client library's span for the same call
            step.billed = not below & _USAGE and _has_cost(step)
            if step.text is not None and not below & _ANSWER:
                self._is_twin(step)  # to learn that the inner span is covered
                return step
            if step.error is not None and run.failure_at < span.start:
                return step
            step.twin = True
            return step if step.billed else None
        step.twin, paid = self._is_twin(step)
        # The Anthropic SDK's own span is on by default, has no content, and closes before the one that has.
        if step.text is None and not span.dropped and (span.service, span.scope) in self._covered:
            step.twin = True
        # Spans can arrive after an agent span whose totals were taken for want of theirs.
        prepaid = run.prepaid is not None and run.prepaid[0] <= span.start < run.prepaid[1]
        step.billed = not (paid or prepaid)
        if _has_cost(step):
            run.usage_at = max(run.usage_at, span.start)
        if step.text is not None:
            run.answer_at = max(run.answer_at, span.start)
        return step

    def _is_twin(self, step: Step) -> tuple[bool, bool]:
        """Whether another instrumentation has reported this call as fully, and whether that report had its cost."""
        span = step.span
        place = (span.trace_id, not span.parent_id, span.scope, span.start, span.end)
        this = _Reported(*place, step.response_id, _has_cost(step), step.text is not None)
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
                    if _same_call(this, other):
                        other.end = -1  # it can be matched only once
                        return self._adds_nothing(step, other), True
        if (reports := by_scope.get(span.scope)) is not None:
            reports.append(this)
            del reports[:-16]
        elif len(by_scope) < 8:
            by_scope[span.scope] = [this]
        return False, False

    def _adds_nothing(self, step: Step, other: _Reported) -> bool:
        if other.has_output or step.text is None:
            return True
        if other.scope != step.span.scope:
            self._covered.put((step.span.service, other.scope), True)
        return False


def note_verdict(step: Step, run: Run) -> None:
    """A failure marks every span that it escapes through, until the model gets to carry on."""
    if step.decision.verdict == "BAD":
        run.failure_at = max(run.failure_at, step.span.end)
    elif step.kind == "model":
        run.failure_at = -1


def _paused(span: Span) -> bool:
    """OpenInference gives an interrupted tool no error status, so only the event shows it."""
    return any(as_name(event.attributes.get("exception.type")).endswith(_CONTROL_FLOW) for event in span.events)


def _has_cost(step: Step) -> bool:
    return step.usage is not None or step.cost is not None


def _same_call(this: _Reported, other: _Reported) -> bool:
    """For spans with equal token counts: one encloses the other, in one trace or as a copy that has no parent."""
    if this.response_id and this.response_id[:4] == other.response_id[:4] and this.response_id != other.response_id:
        return False
    if this.trace_id != other.trace_id and not (this.is_root or other.is_root):
        return False
    outer, inner = (this, other) if this.start <= other.start else (other, this)
    return inner.start < inner.end <= outer.end
