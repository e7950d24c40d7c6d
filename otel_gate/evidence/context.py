"""A run's recent steps, which lend a history to steps whose own span has none."""

from collections import OrderedDict, deque
from collections.abc import Sequence

from msgspec import Struct, field

from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.values import as_text

NOT_RECORDED = "(not recorded)"
MAX_CONTEXT_CHARACTERS = 8_000_000
_RECENT_TOOLS = 8


class Context(Struct, gc=False):
    opening: Step | None = None  # the first model call, which has the task even if the provider holds the history
    model: Step | None = None
    tools: deque[tuple[Step, int]] = field(default_factory=lambda: deque(maxlen=_RECENT_TOOLS))
    model_size: int = 0
    size: int = 0


class Contexts:
    """The contexts of the most recent runs, within a bound on the span content that they keep alive."""

    def __init__(self) -> None:
        self._by_trace: OrderedDict[str, Context] = OrderedDict()
        self._size = 0

    def of(self, step: Step) -> Context | None:
        return self._by_trace.get(step.span.trace_id)

    def remember(self, step: Step) -> None:
        span = step.span
        context = self._by_trace.pop(span.trace_id, None) or Context()
        self._by_trace[span.trace_id] = context
        size = 2000 + sum([len(value) for value in span.attributes.values() if type(value) is str])
        for event in span.events:
            size += sum([len(value) for value in event.attributes.values() if type(value) is str])
        if step.kind == "model" and context.opening is None:
            context.opening = context.model = step
        elif step.kind == "model":
            context.model, context.model_size, size = step, size, size - context.model_size
        else:
            dropped = context.tools[0][1] if len(context.tools) == _RECENT_TOOLS else 0
            context.tools.append((step, size))
            size -= dropped
        context.size += size
        self._size += size
        while self._size > MAX_CONTEXT_CHARACTERS:
            self._size -= self._by_trace.popitem(last=False)[1].size


def history_for(step: Step, context: Context | None) -> Sequence[Turn]:
    history = (step.history if step.kind == "model" else None) or _pieced_together(step, context)
    if context and context.opening and history and all(turn.role != "user" for turn in history):
        roles = {"system", "user"} - {turn.role for turn in history}
        return [*(turn for turn in context.opening.history or () if turn.role in roles), *history]
    return history


def _pieced_together(step: Step, context: Context | None) -> Sequence[Turn]:
    """A history from the run's latest model call or, failing that, from its latest tool calls."""
    if context is None:
        return ()
    if context.model and context.model.history and step.kind != "model":
        return context.model.history
    turns = [turn for turn in (context.model and context.model.history) or () if turn.role in ("system", "user")][:2]
    for tool, _ in context.tools:
        if tool.span.span_id == step.span.span_id:
            break
        facts = tool.facts
        if facts is None and tool.result is None and tool.arguments is None and tool.error is None:
            continue
        name = tool.tool or (as_text(facts.claimed_tool or "") if facts else "") or tool.span.name
        result = as_text(facts.output) if facts and facts.output is not ... else tool.result
        failed = tool.error is not None
        turns += [
            Turn("assistant", calls=[Call(name, tool.arguments)]),
            Turn("tool", result or NOT_RECORDED, failed=failed),
        ]
    return turns
