"""`otel-gate work`: judge queued steps."""

import logging
import signal
from collections import Counter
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
from otel_gate.store.backlogs import is_backlog, with_backlogs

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
    workers = [Worker(settings, Telemetry(ledger, meter, resource))]
    opened = open_queue(settings, create=not once, services=with_backlogs(service) if once else service or None)
    queues = [opened]
    names = opened.services()
    if once and 0 < len(backlogs := list(filter(is_backlog, names))) < len(names):  # they have a budget of their own
        workers.append(Worker(settings, Telemetry(ledger, meter, resource)))
        queues.append(opened.within(backlogs))

    graces = iter([GRACE_SECONDS])  # a second signal stops at once

    def stop(*_: object) -> None:
        grace = next(graces, 0)
        for worker in workers:
            worker.stop(grace)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    judge_name = workers[0].panel.name
    log.info("judging %s with %s, within %g%% of production cost", opened.name, judge_name, settings.budget * 100)
    for worker, its_queue in zip(workers, queues, strict=True):
        worker.run(its_queue, once)

    judged = sum((worker.outcomes for worker in workers), Counter[str]())
    made, spent = sum(worker.calls_made for worker in workers), sum(worker.spent for worker in workers)
    outcomes = ", ".join(f"{judged[name]} {name}" for name in ("pass", "fail", "needs-review"))
    left = backlog()
    waiting = f" Still waiting: {left[0]}." if left else ""
    print(f"Judged {judged.total()} in {made} call{'s' * (made != 1)} for ${spent:,.6f}: {outcomes}.{waiting}")
