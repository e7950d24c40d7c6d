"""The dashboard's PromQL. docs/metrics.md says why it does not use increase()."""

from otel_gate.metrics.ledger import COUNTERS

RANGE = "$__range"
SERVICE = 'service=~"$service"'
Z = 1.96  # 95% confidence


def growth(metric: str, labels: list[str], window: str, by: str, where: str = "") -> str:
    """How much a counter grew in the window, first samples included, each process counted once."""
    filters = ", ".join(filter(None, [SERVICE if "service" in labels else "", where]))
    series = f"{metric}{{{filters}}}" if filters else metric
    each_process = f"max by (gate_process, {', '.join(labels)})"
    now = f"{each_process} (last_over_time({series}[{window}]))"
    before = f"{each_process} (last_over_time({series}[1d] offset {window}))"
    # The clamp is for a process read two ways, when the slower reading is the only one left.
    return f"sum by ({by}) (clamp_min({now} - {before}, 0) or {now})"


def total(counter: str, where: str = "", *, by: str = "", window: str = RANGE) -> str:
    labels = [label.replace(".", "_") for label in COUNTERS[counter]]
    return growth(counter.replace(".", "_") + "_total", labels, window, by, where)


def ranked(counter: str, where: str = "", *, by: str) -> str:
    return f"sort_desc({total(counter, where, by=by)} > 0)"


def judge_cost(basis: str, window: str = RANGE) -> str:
    cost = total("gate.judge.cost", f'basis="{basis}"', window=window)
    if basis == "actual":
        return cost
    # Zero beside unpriced judge calls is not known to be zero.
    unpriced = total("gate.unpriced.calls", 'side="judge"', window=window)
    return f"({cost} > 0 or ({cost} unless {unpriced} > 0))"


def cost_share(basis: str, window: str = RANGE) -> str:
    return f"{judge_cost(basis, window)} / ({total('gate.production.cost', window=window)} > 0)"


def budget(window: str = RANGE) -> str:
    """The lowest budget of the gates that serve the chosen services; of stopped ones only if none is running."""
    serving = f"and on (gate_process) last_over_time(gate_steps_total{{{SERVICE}}}[{window}])"
    return f"(min(gate_judge_budget {serving}) or min(last_over_time(gate_judge_budget[{window}]) {serving}))"


def settled_share() -> str:
    settled = total("gate.steps", 'gate_verdict!="UNCERTAIN"')
    return f"({settled} or vector(0)) / ({total('gate.steps')} > 0)"


def latency(quantile: float) -> str:
    buckets = growth("gate_judge_duration_seconds_bucket", ["service", "le"], "$__interval", "le")
    return f"histogram_quantile({quantile}, {buckets})"


def audit() -> dict[str, str]:
    """Each rule's disagreement with the judge, with its Wilson score interval."""
    audited = f"({total('gate.judge.audits', by='gate_rule')} > 0)"
    disagreed = total("gate.judge.audits", 'agreement="disagree"', by="gate_rule")
    disagreed = f"({disagreed} or 0 * {audited})"
    spread = f"{Z} * sqrt({disagreed} - {disagreed} ^ 2 / {audited} + {Z} ^ 2 / 4)"
    low, high = (f"({disagreed} + {Z} ^ 2 / 2 {sign} {spread}) / ({audited} + {Z} ^ 2)" for sign in "-+")
    return {
        "Audited": audited,
        "Disagreement": f"{disagreed} / {audited}",
        "At least": f"clamp_min({low}, 0)",
        "At most": f"clamp_max({high}, 1)",
    }
