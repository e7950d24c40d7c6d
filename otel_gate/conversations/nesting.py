"""Counting each call once: which wrappers are steps, and which span carries a call's cost.

    invoke_agent      repeats the usage and the answer below it: not a step
      chat            a framework's span around the client's: not a step
        chat          the step, and billed
      execute_tool    a step

Children close first. Each leaves a note for its parent of what it and the spans below it have reported, and a
parent is a step only for what is missing from its notes.
"""

from msgspec.structs import replace

from otel_gate.conversations.runs import MAX_NOTES, Below, Run
from otel_gate.conversations.twins import Twins
from otel_gate.model.span import Span
from otel_gate.model.step import Step
from otel_gate.model.values import as_name

Placed = tuple[Step, bool, bool]  # the step, whether it is billed, and whether it is a twin

_NOTHING = Below()
# Frameworks raise these to pause a run or hand it over, and callers to cancel it.
_CONTROL_FLOW = (
    "GraphInterrupt",
    "NodeInterrupt",
    "ParentCommand",
    "CallDeferred",
    "ApprovalRequired",
    "GenkitInterrupt",
    "GeneratorExit",
    "CancelledError",
    "KeyboardInterrupt",
    "AbortError",
    "OperationCanceledException",
    "CancellationException",
)


def place(step: Step, run: Run, twins: Twins) -> Placed | None:
    """None when the spans below this one have said it all."""
    span = step.span
    usage, answer, model_call = below = run.below.pop(span.span_id, _NOTHING)
    if step.error and step.error.endswith(_CONTROL_FLOW):
        step = _stopped(step)
    if step.may_be_total and (usage or run.usage_at >= span.start):
        step = Step(span, "wrapper", step.error)
    if span.events and step.kind == "tool" and step.result is None and step.facts is None and _paused(span):
        step = replace(step, kind="wrapper")  # it runs again when the run resumes
    if step.kind == "wrapper":
        # Spans that the gate never sees, such as HTTP ones, break the chain of parents; times bridge them.
        usage, answer = usage or run.usage_at >= span.start, answer or run.answer_at >= span.start
        placed = _wrapper(step, run, twins, usage, answer)
    elif step.kind == "model":
        placed = _around_a_call(step, run, twins, below) if model_call else _model_call(step, run, twins)
    else:
        # A cost on an agent's span is a total, even one that the user declared.
        is_total = step.stands_in or step.cost is None
        placed = step, step.has_cost and not (is_total and usage), False
    if placed is not None:
        usage = usage or (placed[1] and placed[0].kind in ("model", "declared"))
        answer = answer or placed[0].text is not None
    if span.parent_id and (usage or answer or step.kind == "model"):
        if len(run.below) >= MAX_NOTES:
            run.below = {}
        noted = run.below.get(span.parent_id, _NOTHING)
        run.below[span.parent_id] = Below(
            usage or noted.usage, answer or noted.answer, step.kind == "model" or noted.model_call
        )
    return placed


def _wrapper(step: Step, run: Run, twins: Twins, usage_below: bool, answer_below: bool) -> Placed | None:
    span = step.span
    if not (usage_below and answer_below) and (whole := step.read_as_model(span)):
        billed = not usage_below and whole.has_cost and not twins.match(whole)[1]
        if billed:
            run.prepaid = (span.start, span.end)
        # Where model calls carry their own answers, a span with none below it only passes one on.
        if billed or (whole.text and not answer_below and (usage_below or run.answer_at < 0)):
            return replace(whole, error=step.error, stands_in=True), billed, False
    return (step, False, False) if _is_new_error(step, run) else None


def _around_a_call(step: Step, run: Run, twins: Twins, below: Below) -> Placed | None:
    """A framework's span around the client library's span for the same call."""
    billed = not below.usage and step.has_cost
    if step.text is not None and not below.answer:
        twins.match(step)  # to learn that the inner span is covered
        return step, billed, False
    if _is_new_error(step, run):
        return step, billed, False
    return (step, True, True) if billed else None


def _model_call(step: Step, run: Run, twins: Twins) -> Placed:
    start = step.span.start
    twin, paid = twins.match(step)
    # Spans can arrive after an agent span whose totals were taken for want of theirs.
    prepaid = run.prepaid is not None and run.prepaid[0] <= start < run.prepaid[1]
    if step.has_cost:
        run.usage_at = max(run.usage_at, start)
    if step.text is not None:
        run.answer_at = max(run.answer_at, start)
    return step, not (paid or prepaid), twin or twins.is_covered(step)


def _stopped(step: Step) -> Step:
    """What a step had not yet written when it was stopped is not an empty answer or result."""
    kind = "wrapper" if step.kind == "tool" and step.result is None and step.facts is None else step.kind
    text = step.text if step.text or step.calls else None
    return replace(step, kind=kind, error=None, text=text, finish="", wants_json=False, output_missing=False)


def _is_new_error(step: Step, run: Run) -> bool:
    return step.error is not None and run.failure_at < step.span.start


def _paused(span: Span) -> bool:
    """OpenInference gives an interrupted tool no error status, so only the event shows it."""
    return any(as_name(event.attributes.get("exception.type")).endswith(_CONTROL_FLOW) for event in span.events)
