"""MCP's `readOnlyHint`, which LangChain records on a tool's own span and not among the tools offered to the model.

So a tool's first call teaches the gate, and the service's later requests for that tool have the hint.
"""

from functools import partial

from msgspec.structs import replace

from otel_gate.conversations.runs import Run
from otel_gate.model.recent import Recent
from otel_gate.model.span import Span
from otel_gate.model.step import Step
from otel_gate.model.tools import Tool, Toolbox

MAX_HINTS = 5_000


class Hints:
    def __init__(self) -> None:
        self._read_only: Recent[tuple[str, str], bool] = Recent(MAX_HINTS)

    def apply(self, step: Step, run: Run) -> Step:
        service = step.span.service
        if step.read_only is not None:
            self._read_only.put((service, step.tool[:200]), step.read_only)
            run.tools = _hinted(run.tools, {step.tool: step.read_only})
        elif step.calls and self._read_only:
            known = ((call.name, self._read_only.get((service, call.name))) for call in step.calls)
            if hints := {name: hint for name, hint in known if hint is not None}:
                return replace(step, read_tools=partial(_offered, step, hints))
        return step


def _offered(step: Step, hints: dict[str, bool], _: Span) -> Toolbox:
    return _hinted(step.tools, hints)


def _hinted(offered: Toolbox | None, hints: dict[str, bool]) -> Toolbox:
    """A hint does not add a tool to a complete list, and does not overrule the one in its definition."""
    tools, complete = (dict(offered.tools), offered.complete) if offered else ({}, False)
    for name, hint in hints.items():
        if (tool := tools.get(name, None if complete else Tool(name))) and tool.read_only is None:
            tools[name] = replace(tool, read_only=hint)
    return Toolbox(tools, complete)
