"""A model's history, for the rare proof that needs it while the span's thread waits."""

from otel_gate.model.step import Step, Turn

LONGEST_HISTORY = 300_000  # characters, which take a few milliseconds to read


def short_history(step: Step) -> list[Turn] | None:
    """None when the history was not recorded, or is too long to read now."""
    return None if is_long(step) else step.history


def is_long(step: Step) -> bool:
    span = step.span
    holders = [span.attributes, *(event.attributes for event in span.events)]
    return sum(len(text) for each in holders for text in each.values() if type(text) is str) > LONGEST_HISTORY
