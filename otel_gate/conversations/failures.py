"""Counting each failure once. An error marks every span that it passes through, and some errors are no failure."""

from msgspec.structs import replace

from otel_gate.conversations.runs import Run
from otel_gate.model.span import Span
from otel_gate.model.step import Step
from otel_gate.model.values import as_name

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


def without_control_flow(step: Step) -> Step:
    if step.error and step.error.endswith(_CONTROL_FLOW):
        return _stopped(step)
    if step.kind == "tool" and step.result is None and step.facts is None and _paused(step.span):
        return replace(step, kind="wrapper")  # it runs again when the run resumes
    return step


def is_new(step: Step, run: Run) -> bool:
    return step.error is not None and run.failure_at < step.span.start


def is_first_report(wrapper: Step, run: Run) -> bool:
    if not is_new(wrapper, run) or was_reported_above(wrapper, run):
        return False
    run.failed_wrapper = (wrapper.span.start, wrapper.span.end, wrapper.error)
    return True


def is_first_report_in_tool(wrapper: Step, run: Run) -> bool:
    """For a span inside a tool's own, such as the MCP client's."""
    span, (start, end, was_inside) = wrapper.span, run.failed_call or (0, 0, False)
    if wrapper.error is None:
        if was_inside and end <= span.start:  # the tool tried again
            run.failed_call = None
    elif is_new(wrapper, run) and not start <= span.start < end:  # a server's span may arrive after the tool's
        run.failed_call = (span.start, span.end, True)
        return True
    return False


def was_reported_above(step: Step, run: Run) -> bool:
    """Whether a span around this one came first with the same error. LangSmith's exporter closes them in any order."""
    start, end, error = run.failed_wrapper or (0, 0, None)
    return bool(error) and step.error == error and start < step.span.start and step.span.end < end


def was_reported_inside(step: Step, run: Run) -> bool:
    """Whether a span inside this tool's has already been counted as its failure."""
    if step.kind != "tool":
        return False
    span, (start, end, was_inside) = step.span, run.failed_call or (0, 0, False)
    # Times are in milliseconds in JavaScript, and a parent may end just before its child.
    is_counted = was_inside and span.start <= start and end <= span.end + 1_000_000 and start <= span.end
    if is_counted or (step.error is not None and not was_inside):
        run.failed_call = (span.start, span.end, False)
    return is_counted


def _stopped(step: Step) -> Step:
    """What a step had not yet written when it was stopped is not an empty answer or result."""
    kind = "wrapper" if step.kind == "tool" and step.result is None and step.facts is None else step.kind
    text = step.text if step.text or step.calls else None
    return replace(step, kind=kind, error=None, text=text, finish="", wants_json=False, output_missing=False)


def _paused(span: Span) -> bool:
    """OpenInference gives an interrupted tool no error status, so only the event shows it."""
    return any(as_name(event.attributes.get("exception.type")).endswith(_CONTROL_FLOW) for event in span.events)
