"""The PromQL that the dashboard and the rules share. docs/metrics.md says why it does not use increase()."""

from otel_gate.metrics.ledger import COUNTERS


def selector(metric: str, *filters: str) -> str:
    wanted = ", ".join(filter(None, filters))
    return f"{metric}{{{wanted}}}" if wanted else metric


def growth(series: str, labels: list[str], window: str, by: str, relabel: str = "{}") -> str:
    """How much a counter grew in the window, first samples included, each process counted once."""
    each_process = f"max by (gate_process, {', '.join(labels)})"
    now, before = (
        f"{each_process} ({relabel.format(f'last_over_time({series}{period})')})"
        for period in (f"[{window}]", f"[1d] offset {window}")
    )
    # The clamp is for a process read two ways, when the slower reading is the only one left.
    return f"sum by ({by}) (clamp_min({now} - {before}, 0) or {now})"


def counted(counter: str, *filters: str, by: str, window: str) -> str:
    labels = [label.replace(".", "_") for label in COUNTERS[counter]]
    return growth(selector(counter.replace(".", "_") + "_total", *filters), labels, window, by)


def wilson(hits: str, trials: str, sign: str, z: float = 1.96) -> str:
    """One end of the score interval of hits / trials: the lower with "-" and the upper with "+"."""
    spread = f"{z} * sqrt({hits} - {hits} ^ 2 / {trials} + {z} ^ 2 / 4)"
    return f"({hits} + {z} ^ 2 / 2 {sign} {spread}) / ({trials} + {z} ^ 2)"
