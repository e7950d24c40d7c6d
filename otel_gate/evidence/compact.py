"""The same evidence in fewer tokens. Nothing is left out: a reader can rebuild every message."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from otel_gate.evidence.references import References
from otel_gate.evidence.tables import tabulated

LEGEND = "[⟦same as ...⟧ is our short form for an exact repeat. The agent saw or wrote it in full.]"
LEAST_SAVED = 3 * len(LEGEND)  # by all the references together, or none is used

_CONTENT = ("instructions", "system", "user", "assistant", "arguments", "result", "error", "note")
_RETURNED = ("result", "error")

Entry = str | dict[str, Any]


def compacted(instructions: str, entries: list[Entry]) -> list[Entry]:
    """The instructions stay whole, as many calls share them."""
    references = References()
    references.shortened(instructions, "instructions")
    shortened = [dict(entry) if isinstance(entry, dict) else entry for entry in entries]
    for entry, field, place in _places(shortened):
        entry[field] = references.shortened(entry[field], place)
    chosen = [LEGEND, *shortened] if references.saved >= LEAST_SAVED else entries
    return [entry if isinstance(entry, str) else _with_tables(entry) for entry in chosen]


def _places(entries: list[Entry]) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each message with a name that no other has, such as "step 3 result" or "user #2 before step 1"."""
    found, step, is_in_step = [], 0, False
    for entry in entries:
        if isinstance(entry, str):
            is_in_step = False
            continue
        step = entry.get("step", step)
        is_in_step = "step" in entry or (is_in_step and any(field in entry for field in _RETURNED))
        form = f"step {step} {{}}" if is_in_step else f"{{}} after step {step}" if step else "{} before step 1"
        found += [(entry, field, form) for field in entry if field in _CONTENT]
    totals, counts = Counter(each[1:] for each in found), Counter[tuple[str, str]]()
    for entry, field, form in found:
        counts[field, form] += 1
        yield entry, field, form.format(f"{field} #{counts[field, form]}" if totals[field, form] > 1 else field)


def _with_tables(entry: dict[str, Any]) -> dict[str, Any]:
    """Arguments keep their shape, which may be what is wrong with them."""
    return {field: tabulated(value) if field in _RETURNED else value for field, value in entry.items()}
