"""Runs the agent through the real processor, and prints what the exporter, the queue and the metrics received."""

from collections.abc import Sequence
from itertools import groupby

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rich.console import Console

from otel_gate.conversations.threads import threads_of
from otel_gate.demo.agent import MODEL, TICKETS, run_tickets
from otel_gate.demo.scratch import scratch_folder
from otel_gate.evidence.plan import plans
from otel_gate.model.conversation import Conversation, State
from otel_gate.processor.span_processor import GateSpanProcessor
from otel_gate.settings import Settings
from otel_gate.store import open_queue

_COLOURS = {"OK": "green", "BAD": "red", "UNCERTAIN": "yellow"}


def show() -> None:
    exporter, reader = InMemorySpanExporter(), InMemoryMetricReader()
    with scratch_folder():
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        provider.add_span_processor(GateSpanProcessor(queue="queue.db", meter_provider=MeterProvider([reader])))
        run_tickets(provider.get_tracer("otel_gate.demo"))
        provider.shutdown()
        with open_queue(Settings(queue="queue.db")) as queue:
            conversations = list(queue.conversations())

    console = Console(highlight=False, soft_wrap=True)
    console.print(f"The model is scripted: no model is called, and its tokens are priced as {MODEL}.")
    _print_verdicts(console, exporter.get_finished_spans())
    _print_calls(console, conversations)
    shares = _cost_shares(reader)
    console.print(
        f"\n[bold]Judge cost as a share of production cost[/], with the agent's own model as the judge\n"
        f"  {shares['projected']:6.1%}  with the gate: a result for each uncertain step\n"
        f"  {shares['per_conversation']:6.1%}  each conversation judged once, whole: one verdict for each\n"
        f"  {shares['ungated']:6.1%}  each step judged alone"
    )


def _print_verdicts(console: Console, spans: Sequence[ReadableSpan]) -> None:
    traces = groupby(spans, key=lambda span: span.context.trace_id)
    for number, ticket in enumerate(TICKETS, 1):
        console.print(f"\n[bold]Conversation {number}[/]")
        for question, (_, trace) in zip(ticket, traces, strict=False):
            console.print(f'  "{question}"')
            for span in trace:
                if (tags := span.attributes) and (verdict := str(tags.get("gate.verdict", ""))):
                    console.print(f"    [{_COLOURS[verdict]}]{verdict:<10}[/] {tags['gate.rule']!s:<20} {span.name}")


def _print_calls(console: Console, conversations: list[Conversation]) -> None:
    jobs = [{job.id: job for job in each.jobs(State.QUEUED)} for each in conversations]
    calls = [(n, plan) for n, each in enumerate(conversations) for plan in plans(threads_of(each), jobs[n])]
    console.print(
        f"\n[bold]Judge queue: {sum(map(len, jobs))} jobs in {len(jobs)} conversations need {len(calls)} calls[/]"
    )
    for number, plan in calls:
        riskiest = max(jobs[number].values(), key=lambda job: job.risk)
        console.print(
            f"  Conversation {number + 1}: {len(plan.steps)} jobs, {plan.tokens} tokens of evidence; "
            f"highest risk {riskiest.risk:.2f}, {riskiest.reason}"
        )


def _cost_shares(reader: InMemoryMetricReader) -> dict[str, float]:
    data = reader.get_metrics_data()
    return {
        str((point.attributes or {})["basis"]): getattr(point, "value", 0.0)
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
        for metric in scope.metrics
        if metric.name == "gate.judge.cost_share"
        for point in metric.data.data_points
    }
