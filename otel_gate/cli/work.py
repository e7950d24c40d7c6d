"""`otel-gate work`: judge queued steps."""

import logging
import signal
from typing import Annotated

import typer

from otel_gate.cli.common import (
    BudgetOption,
    ConfigOption,
    JudgePriceOption,
    QueueOption,
    ServiceOption,
    option,
    settings_from,
)

GRACE_SECONDS = 20  # inside the 30 that Kubernetes waits before it kills

log = logging.getLogger(__name__)


def work(
    judge: Annotated[str | None, option("NAME", "auto, jev or provider:model.")] = None,
    queue: QueueOption = None,
    service: ServiceOption = None,
    budget: BudgetOption = None,
    once: Annotated[bool, typer.Option("--once", help="Judge what the budget allows now, then exit.")] = False,
    explain: Annotated[str | None, option("MODEL", "Have this model explain failed and needs-review steps.")] = None,
    escalate: Annotated[str | None, option("MODEL", "Pass unsure calibrated answers to this stronger judge.")] = None,
    questions: Annotated[str | None, option("FILE", "Your own questions, as JSON. [default: a short rubric]")] = None,
    concurrency: Annotated[int | None, option("N", "Calls at a time. [default: 8]")] = None,
    judge_price: JudgePriceOption = None,
    judge_url: Annotated[str | None, option("URL", "The judge's server.")] = None,
    config: ConfigOption = None,
) -> None:
    """Judge queued steps, a conversation to a call, within the budget."""
    from opentelemetry.sdk.metrics import MeterProvider

    from otel_gate.metrics.export import otlp_metric_reader, own_resource
    from otel_gate.metrics.instruments import publish
    from otel_gate.metrics.ledger import Ledger
    from otel_gate.store import QueueError, open_queue
    from otel_gate.worker.loop import Worker
    from otel_gate.worker.telemetry import Telemetry

    settings = settings_from(
        config,
        judge=judge,
        queue=queue,
        budget=budget,
        explain=explain,
        escalate=escalate,
        questions=questions,
        concurrency=concurrency,
        judge_price=judge_price,
        judge_url=judge_url,
    )
    resource = own_resource()
    reader = otlp_metric_reader()
    provider = MeterProvider([reader] if reader else [], resource)  # exports once more at exit
    opened = None

    def backlog() -> tuple[int, float] | None:
        try:
            return opened.backlog() if opened else None
        except QueueError:
            return None

    ledger = Ledger()
    meter = publish(ledger, settings.budget, provider, backlog=backlog)
    worker = Worker(settings, Telemetry(ledger, meter, resource), service or None)
    opened = open_queue(settings, create=not once, services=service or None)

    graces = iter([GRACE_SECONDS])  # a second signal stops at once
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: worker.stop(next(graces, 0)))
    log.info(
        "judging %s with %s, within %g%% of production cost", opened.name, worker.panel.name, settings.budget * 100
    )
    worker.run(opened, once)

    outcomes = ", ".join(f"{worker.outcomes[name]} {name}" for name in ("pass", "fail", "needs-review"))
    calls = f"{worker.calls_made} call{'s' * (worker.calls_made != 1)}"
    left = backlog()
    waiting = f" Still waiting: {left[0]}." if left else ""
    print(f"Judged {worker.outcomes.total()} in {calls} for ${worker.spent:,.6f}: {outcomes}.{waiting}")
