"""Runs many tickets through the real processor and worker, and prints the problems and what their patterns saved."""

import logging
import random

from msgspec.structs import replace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from rich.console import Console

from otel_gate.demo.agent import MODEL, run_ticket
from otel_gate.demo.judge import work
from otel_gate.demo.releases import random_ticket
from otel_gate.demo.scratch import scratch_folder
from otel_gate.pages.figures import counted, percent, usd
from otel_gate.problems import listing, savings
from otel_gate.processor.span_processor import GateSpanProcessor
from otel_gate.settings import Settings
from otel_gate.store import open_queue, replay
from otel_gate.store.database import Transaction

BUDGETS = (0.5, 0.1)  # for each round of tickets
TICKETS_A_ROUND, MISTAKE_RATE = 100, 0.6
_MIX = (1, 12, 3, 3, 0, 1, 0)  # one mistake recurs so often that a short run can learn it
_SETTINGS = Settings(queue="queue.db", judge="scripted", judge_model=f"openai:{MODEL}")


def show_problems() -> None:
    console = Console(highlight=False, soft_wrap=True, markup=False)
    console.print(f"\nNow {len(BUDGETS) * TICKETS_A_ROUND} more conversations, with a judge", style="bold")
    console.print(f"The judge is a script too, and so are its titles and patterns. It is priced as {MODEL}.")
    console.print(
        f"Its budget is {percent(BUDGETS[0])} of production cost, and is cut to {percent(BUDGETS[1])} halfway."
    )
    logging.getLogger("otel_gate").setLevel(logging.WARNING)
    with scratch_folder():
        dice = random.Random(0)
        for budget in BUDGETS:
            _serve(dice)
            work(replace(_SETTINGS, budget=budget))
        with open_queue(_SETTINGS) as queue:
            problems, saving = queue.read(lambda tx: (_problem_lines(tx), _saving_lines(tx)))
    for title, lines in (("Problems, worst first, with their conversations", problems), ("What that saved", saving)):
        console.print(f"\n{title}", style="bold")
        console.print("\n".join(f"  {line}" for line in lines))


def _serve(dice: random.Random) -> None:
    provider = TracerProvider()
    provider.add_span_processor(GateSpanProcessor(queue=_SETTINGS.queue, meter_provider=MeterProvider()))
    start_span = provider.get_tracer("otel_gate.demo").start_as_current_span
    for _ in range(TICKETS_A_ROUND):
        ticket = random_ticket(dice, errs=dice.random() < MISTAKE_RATE, mix=_MIX)
        run_ticket(start_span, ticket, f"ticket-{dice.getrandbits(32):08x}")
    provider.shutdown()


def _problem_lines(tx: Transaction) -> list[str]:
    lines = []
    for row in listing.listed(tx):
        lines.append(f"{row.tally.conversations:3}  {row.problem.title}{' (by a rule)' * (row.problem.kind == 'rule')}")
        for each in listing.patterns_of(tx, row):
            parts = ", ".join(f"{name} = '{text}'" for name, text in each.pattern.expressions.items())
            state = "now spotted for free" if each.state == "trusted" else "a pattern is on trial"
            lines.append(f"     {state}: {parts}")
            lines.append(f"     the judge agreed with {percent(each.precision or 0)} of the {each.judged} that it read")
    return lines


def _saving_lines(tx: Transaction) -> list[str]:
    saved, period, read = savings.read(tx, _SETTINGS.budget_window_hours), replay.period(tx, 0), replay.readings(tx, 0)
    avoided = saved.found_by_patterns * sum(each.cost for each in read) / len(read)
    return [
        f"The judge read {counted(len(read), 'conversation')} for {usd(period.spent)}, "
        f"which is {percent(period.spent / period.production)} of production cost.",
        f"Patterns found {counted(saved.found_by_patterns, 'more faulty conversation')} with no judge.",
        f"At the judge's average cost, that saved {usd(avoided)}, or {percent(avoided / period.spent)} of its bill.",
    ]
