"""One judge's run over the items, and what two runs say about each other."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from otel_gate.judge.answers import Receipt
from otel_gate.judge.client import Judge
from otel_gate.judge.errors import JudgeError, Unavailable
from otel_gate.judge.measure.items import Item


class ItemMeasurement(Struct, kw_only=True):
    item: str
    working_seconds: float = 0
    waiting_seconds: float = 0
    input_tokens: int | None = None
    output_tokens: int | None = None
    retries: int = 0
    format_failures: int = 0
    cost: float | None = 0
    error: str | None = None


class Measurement(Struct):
    judge: str
    model: str  # as the server names it
    items: list[ItemMeasurement]
    total: ItemMeasurement
    failed: int


class Comparison(Struct):
    a: Measurement
    b: Measurement
    findings: list[str]
    warnings: list[str]


_FIGURES = ItemMeasurement.__struct_fields__[1:-1]


def run(judge: Judge, items: Sequence[Item]) -> Measurement:
    """Asks one item at a time. An outage before any answer is raised, as there is nothing to measure."""
    rows, model = [], ""
    for item in items:
        receipt: Receipt | None
        try:
            receipt, failure = judge.ask(item.state, item.questions), None
        except JudgeError as error:
            if isinstance(error, Unavailable) and not model:
                raise
            receipt, failure = error.receipt, error.code
        figures = {}
        if receipt:
            figures = {name: getattr(receipt, name) for name in _FIGURES}
            model = receipt.model if receipt.working_seconds else model
        rows.append(ItemMeasurement(item=item.name, error=failure, **figures))
    total = ItemMeasurement(item="total", **{name: _sum(getattr(row, name) for row in rows) for name in _FIGURES})
    return Measurement(judge.name, model, rows, total, failed=sum(row.error is not None for row in rows))


def compare(a: Measurement, b: Measurement) -> Comparison:
    warnings = []
    if a.model and a.model == b.model:
        same_way = "this compares it with itself" if a.judge == b.judge else "only the way of asking can differ"
        warnings.append(f"Both sides are the same model, {a.model}: {same_way}.")
    # A failure can be quicker than an answer, so the ratios leave out the items that either side failed.
    pairs = [(one, other) for one, other in zip(a.items, b.items, strict=True) if not (one.error or other.error)]
    if not pairs:
        return Comparison(a, b, ["No item was answered by both sides, so there is no ratio."], warnings)
    if len(pairs) < len(a.items):
        warnings.append(f"The ratios cover only the {len(pairs)} of {len(a.items)} items that both sides answered.")
    findings = []
    for figure, less, more, same in (
        ("working_seconds", "is {}× faster than", "is {}× slower than", "is as fast as"),  # noqa: RUF001
        ("output_tokens", "writes {}× fewer tokens than", "writes {}× more tokens than", "writes as much as"),  # noqa: RUF001
        ("cost", "costs {}× less than", "costs {}× more than", "costs the same as"),  # noqa: RUF001
    ):
        of_a, of_b = (_sum(getattr(row, figure) for row in side) for side in zip(*pairs, strict=True))
        if of_a and of_b:
            ratio = round(max(of_a, of_b) / min(of_a, of_b), 1)
            findings.append(f"A {same if ratio == 1 else (less if of_a < of_b else more).format(ratio)} B.")
    return Comparison(a, b, findings, warnings)


def _sum(values: Iterable[Any]) -> Any:
    """None when any value is unknown."""
    listed = list(values)
    return None if None in listed else sum(listed)
