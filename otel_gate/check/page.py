"""The self-contained HTML report."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from otel_gate.check.previews import PreviewMasker
from otel_gate.check.report import Report
from otel_gate.check.verdicts import awaits_refining
from otel_gate.model.conversation import Conversation
from otel_gate.model.decision import Decision, Triaged
from otel_gate.model.step import Step
from otel_gate.model.values import as_text
from otel_gate.pages.templates import Templates
from otel_gate.settings import Settings

MAX_ROWS = 5_000
_PREVIEW = 240
_MASKED = 20 * _PREVIEW


class _StepRow(NamedTuple):
    rank: tuple[float, int]
    decision: Decision
    name: str
    preview: str
    trace_id: str
    span_id: str


class HtmlReport:
    """Keeps the steps most worth a look: BAD, then UNCERTAIN by risk, then OK."""

    def __init__(self, settings: Settings) -> None:
        self._masker = PreviewMasker(settings)
        self._rows: list[_StepRow] = []  # not masked until all the secrets are known
        self._waiting: dict[tuple[str, str], _StepRow] = {}  # for their conversations to close
        self._seen = 0

    def add(self, steps: Sequence[Triaged]) -> None:
        for each in steps:
            self._seen += 1
            self._masker.note(each.step)
            step, span, waits = each.step, each.step.span, awaits_refining(each)
            if waits or self._has_room(_rank(each.decision, self._seen)):
                name, content = (span.name or step.kind)[:_MASKED], _content(step)[:_MASKED]
                row = _StepRow((0, -self._seen), each.decision, name, content, span.trace_id[:64], span.span_id[:64])
                if not waits or self._waiting.setdefault((span.trace_id, span.span_id), row) is not row:
                    self._keep(row, each.decision)

    def refine(self, conversation: Conversation) -> None:
        for step in conversation.steps:
            if row := self._waiting.pop((step.trace_id, step.span_id), None):
                self._keep(row, replace(row.decision, risk=step.risk, reason=step.reason))

    def render(self, report: Report) -> bytes:
        for row in self._waiting.values():
            self._keep(row, row.decision)
        rows = [
            row._replace(name=self._shown(row, row.name), preview=self._shown(row, row.preview))
            for row in sorted(self._rows, reverse=True)
        ]
        return Templates("check").render("page.html", report=report, rows=rows)

    def _has_room(self, rank: tuple[float, int]) -> bool:
        return len(self._rows) < MAX_ROWS or rank > self._rows[0].rank

    def _keep(self, row: _StepRow, decision: Decision) -> None:
        if self._has_room(rank := _rank(decision, -row.rank[1])):
            row = row._replace(rank=rank, decision=decision)
            (heapq.heappush if len(self._rows) < MAX_ROWS else heapq.heapreplace)(self._rows, row)

    def _shown(self, row: _StepRow, text: str) -> str:
        text = self._masker.mask(row.trace_id, text)
        return text if len(text) <= _PREVIEW else text[:_PREVIEW] + "…"


def _rank(decision: Decision, number: int) -> tuple[float, int]:
    return {"BAD": 2, "OK": -1}.get(decision.verdict, decision.risk), -number


def _content(step: Step) -> str:
    if step.facts and step.facts.output is not ...:
        return as_text(step.facts.output)
    calls = [f"{call.name}({as_text(call.arguments)})" for call in step.calls]
    return " ".join(filter(None, [step.text, *calls, step.result or step.span.status_message]))
