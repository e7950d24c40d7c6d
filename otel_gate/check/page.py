"""The self-contained HTML report."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jinja2

from otel_gate.check.report import Report, counted, percent, usd
from otel_gate.model.decision import Decision, Triaged
from otel_gate.model.step import Step
from otel_gate.model.values import as_text

MAX_ROWS = 5_000
_PREVIEW = 240


class _Row(NamedTuple):
    rank: tuple[float, int]
    decision: Decision
    name: str
    preview: str
    trace_id: str
    span_id: str


class Page:
    """Keeps the steps most worth a look: BAD, then UNCERTAIN by risk, then OK."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        self._mask = mask
        self._rows: list[_Row] = []
        self._seen = 0

    def add(self, steps: Sequence[Triaged]) -> None:
        for each in steps:
            self._seen += 1
            step, decision, span = each.step, each.decision, each.step.span
            rank = ({"BAD": 2, "OK": -1}.get(decision.verdict, decision.risk), -self._seen)
            full = len(self._rows) == MAX_ROWS
            if not full or rank > self._rows[0].rank:
                name, preview = self._shown(span.name or step.kind), self._shown(_content(step))
                row = _Row(rank, decision, name, preview, span.trace_id[:64], span.span_id[:64])
                (heapq.heapreplace if full else heapq.heappush)(self._rows, row)

    def render(self, report: Report) -> bytes:
        pages = jinja2.Environment(loader=jinja2.PackageLoader("otel_gate", "check"), autoescape=True, trim_blocks=True)
        pages.filters.update(counted=counted, usd=usd, percent=percent)
        page = pages.get_template("page.html").render(report=report, rows=sorted(self._rows, reverse=True))
        return page.encode(errors="replace")

    def _shown(self, text: str) -> str:
        text = self._mask(text[: 20 * _PREVIEW])
        return text if len(text) <= _PREVIEW else text[:_PREVIEW] + "…"


def _content(step: Step) -> str:
    if step.facts and step.facts.output is not ...:
        return as_text(step.facts.output)
    calls = [f"{call.name}({as_text(call.arguments)})" for call in step.calls]
    return " ".join(filter(None, [step.text, *calls, step.result or step.span.status_message]))
