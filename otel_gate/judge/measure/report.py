"""Runs as a table, for the terminal or a page."""

from pathlib import Path

import jinja2

from otel_gate.judge.measure.runs import Comparison, ItemMeasurement, Measurement

HEADINGS = ("item", "working s", "waiting s", "tokens in", "tokens out", "retries", "format failures", "USD", "result")


def table(run: Measurement) -> list[tuple[str, ...]]:
    """A line an item, then the total."""
    answered = f"{len(run.items) - run.failed} of {len(run.items)} answered"
    return [*(_cells(row, row.error or "answered") for row in run.items), _cells(run.total, answered)]


def title(run: Measurement) -> str:
    return run.judge if run.judge.endswith(run.model) else f"{run.judge} ({run.model})"


def html(comparison: Comparison) -> str:
    source = Path(__file__).with_name("compare.html").read_text(encoding="utf-8")
    sides = {"A": comparison.a, "B": comparison.b}
    rows = [row for run in sides.values() for row in run.items]
    longest = max(row.working_seconds + row.waiting_seconds for row in rows) or 1
    template: jinja2.Template = jinja2.Template(source, autoescape=True)
    return template.render(
        comparison=comparison, sides=sides, headings=HEADINGS, table=table, title=title, longest=longest
    )


def _cells(row: ItemMeasurement, result: str) -> tuple[str, ...]:
    counts = (row.input_tokens, row.output_tokens, row.retries, row.format_failures)
    return (
        row.item,
        f"{row.working_seconds:.3f}",
        f"{row.waiting_seconds:.3f}",
        *("unknown" if count is None else str(count) for count in counts),
        "unknown" if row.cost is None else f"{row.cost:.6f}",
        result,
    )
