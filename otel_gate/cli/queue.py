"""`otel-gate queue`: read and maintain the judge's queue."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from otel_gate.cli.common import (
    ConfigOption,
    Format,
    FormatOption,
    QueueOption,
    ServiceOption,
    option,
    printable,
    settings_from,
)
from otel_gate.model.conversation import Conversation, Outcome, State, StoredStep
from otel_gate.model.errors import GateError
from otel_gate.store import open_queue

if TYPE_CHECKING:
    from otel_gate.ranking.stats import Stats
    from otel_gate.store.queue import Queue

app = typer.Typer(help="Read and maintain the judge's queue.", no_args_is_help=True, rich_markup_mode=None)

ID_HELP = "A span id, a trace id, a conversation id, or TRACE_ID:SPAN_ID."
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=ID_HELP, show_default=False)]
Entry = tuple[Conversation, StoredStep]
ROW = "{:<32}  {:<16}  {:<11}  {:<4}  {:<12}  {:<24}  {}"


@app.command()
def stats(
    queue: QueueOption = None,
    service: ServiceOption = None,
    budget: Annotated[float | None, option("SHARE", "Compare spending with this. [default: the last worker's]")] = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Show states, outcomes, losses, spending against the budget, audits, and why jobs wait."""
    from otel_gate.ranking.stats import read_stats

    settings = settings_from(config, queue=queue, budget=budget)
    with open_queue(settings, create=False, services=service or None) as opened:
        found = read_stats(opened, settings, budget)
    if format is Format.json:
        print(json.dumps(msgspec.to_builtins(found), indent=2))
    else:
        for label, text in _stats_lines(found):
            print(printable(f"{label:<10}{text}"))


@app.command("list")
def list_jobs(
    queue: QueueOption = None,
    service: ServiceOption = None,
    state: Annotated[State | None, typer.Option(help="Only jobs in this state.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="Only jobs with this outcome.")] = None,
    bad: Annotated[bool, typer.Option("--bad", help="List the BAD steps in place of the jobs.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many.")] = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """List jobs and their results in order of arrival, without the evidence."""
    with _open(config, queue, service) as opened:
        entries = _entries(
            opened,
            lambda step: (
                (step.verdict == "BAD" if bad else step.state is not None)
                and state in (None, step.state)
                and outcome in (None, step.outcome)
            ),
        )
        if format is Format.json:
            print("[", end="")
            for number, entry in enumerate(islice(entries, limit)):
                print("," if number else "", json.dumps(_fields(*entry)), sep="\n", end="")
            print("\n]")
            return
        print(ROW.format("TRACE", "SPAN", "STATE", "RISK", "OUTCOME", "SERVICE", "RULE"))
        for conversation, step in islice(entries, limit):
            cells = (step.state or "-", f"{step.risk:.2f}", step.outcome or "-", conversation.service, step.rule)
            row = ROW.format(step.trace_id, step.span_id, *cells)
            print(_one_line(row))


@app.command()
def show(
    id: Annotated[str, typer.Argument(help=ID_HELP)],
    span_id: Annotated[str | None, typer.Argument(help="The span id, after a trace id.", show_default=False)] = None,
    queue: QueueOption = None,
    service: ServiceOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Show one job or BAD step with its result, and the evidence that a call about it alone would read."""
    from otel_gate.evidence.render import evidence_for_step

    with _open(config, queue, service) as opened:
        (conversation, step), *others = found = _named(opened, [f"{id}:{span_id}" if span_id else id])
        if others:
            keys = ", ".join(each.key for _, each in found[:10])
            raise GateError(f"{len(found)} steps have the id {id}; name one, such as {keys}")
        evidence = evidence_for_step(conversation, opened.texts([conversation]), step.id)
    fields = _fields(conversation, step)
    if format is Format.json:
        print(json.dumps(fields | {"evidence": evidence}, indent=2))
        return
    result = fields.pop("result") or {}
    for name, value in (fields | result).items():
        if name == "judged_at":
            value = _time(value)
        if value not in (None, "", [], {}):
            print(_one_line(f"{name:<16}{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"))
    print("evidence", printable(json.dumps(evidence, indent=2, ensure_ascii=False)), sep="\n")


@app.command()
def retry(
    ids: IdsArgument = None,
    errors: Annotated[
        bool, typer.Option("--errors", help="Also the jobs that a judge's error left for review.")
    ] = False,
    queue: QueueOption = None,
    service: ServiceOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Queue jobs again: those named, or all that were set aside."""
    with _open(config, queue, service) as opened:
        entries = _named(opened, ids) if ids else list(_entries(opened, lambda step: step.state is State.SET_ASIDE))
        if errors:
            entries += _entries(opened, lambda step: bool(step.result and step.result.error))
        retried = sum(opened.retry(steps) for steps in _by_conversation(entries))
    print(json.dumps({"retried": retried}) if format is Format.json else f"Jobs queued again: {retried}")


@app.command()
def purge(
    ids: IdsArgument = None,
    state: Annotated[State | None, typer.Option(help="Delete the jobs in this state. [default: done]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every job, BAD step and label.")] = False,
    queue: QueueOption = None,
    service: ServiceOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Delete jobs and results. A transcript goes with its last step. Leased jobs, the ledger and the counts stay."""
    if bool(ids) + bool(state) + everything > 1:
        raise GateError("give only one of ids, --state and --all")
    with _open(config, queue, service) as opened:

        def is_chosen(step: StoredStep) -> bool:
            return everything or (step.state is (state or State.DONE) and not step.label)

        chosen = _named(opened, ids) if ids else _entries(opened, is_chosen)
        opened.expire()
        purged = sum(opened.purge(steps) for steps in _by_conversation(chosen))
        left = opened.snapshot().jobs(*State)
    if format is Format.json:
        print(json.dumps({"purged": purged, "left": left}))
    else:
        hint = " (--all deletes unjudged jobs too)" if left and not (ids or state or everything) else ""
        print(f"Jobs deleted: {purged}. Left: {left}{hint}")


def _open(config: Path | None, queue: str | None, services: list[str] | None) -> "Queue":
    return open_queue(settings_from(config, queue=queue), create=False, services=services or None)


def _entries(queue: "Queue", test: Callable[[StoredStep], bool]) -> Iterator[Entry]:
    return ((each, step) for each in queue.conversations() for step in each.steps if test(step))


def _named(queue: "Queue", ids: list[str]) -> list[Entry]:
    wanted, found, entries = set(ids), set[str](), []
    for conversation, step in _entries(queue, lambda step: True):
        if names := wanted & {step.span_id, step.trace_id, step.key, conversation.id}:
            found |= names
            entries.append((conversation, step))
    if missing := wanted - found:
        raise GateError(f"no job in {queue.name} has the id {min(missing)}")
    return entries


def _by_conversation(entries: Iterable[Entry]) -> Iterator[dict[str, set[str]]]:
    """The steps' ids by their conversation's key, a transaction's worth at a time."""
    ids = ((conversation.key, step.id) for conversation, step in entries)
    while some := list(islice(ids, 1000)):
        steps: dict[str, set[str]] = {}
        for key, step in some:
            steps.setdefault(key, set()).add(step)
        yield steps


def _fields(conversation: Conversation, step: StoredStep) -> dict[str, Any]:
    return {
        "trace_id": step.trace_id,
        "span_id": step.span_id,
        "state": step.state,
        "service": conversation.service,
        "version": conversation.version,
        "conversation": conversation.id,
        **{name: getattr(step, name) for name in ("verdict", "rule", "reason", "risk", "response_id")},
        "chance": conversation.chance if conversation.drawn else None,
        "created": _time(step.created),
        "failures": step.failures,
        "problem": step.problem,
        "outcome": step.outcome,
        "result": msgspec.to_builtins(step.result),
    }


def _stats_lines(stats: "Stats") -> Iterator[tuple[str, str]]:
    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in by_name.items()) or "none"

    ledger = stats.ledger
    share = "no production cost" if ledger.cost_share is None else f"{ledger.cost_share:.1%}"
    yield "Queue", stats.queue
    yield "Stored", f"{stats.conversations} conversations in {stats.megabytes:,.1f} MB"
    yield "Steps", counts(stats.steps)
    yield "Jobs", counts(stats.states)
    if stats.oldest_waiting_seconds:
        yield "Oldest", f"has waited {stats.oldest_waiting_seconds:,.0f} s"
    for number, reason in enumerate(stats.waiting_because):
        yield "" if number else "Waiting", reason
    yield "Outcomes", f"{counts(stats.outcomes)}, from {stats.calls} calls"
    rate = stats.failure_rate
    interval = f"{rate.low:.1%} to {rate.high:.1%}"
    if rate.estimate is not None:
        caught = "" if rate.caught_share is None else f"; about {rate.caught_share:.0%} of those have been found"
        yield "Failing", f"{rate.estimate:.1%} of steps (95% interval {interval}){caught}"
    elif rate.steps:
        yield "Failing", f"{interval} of steps; an estimate needs the judge's answers on a random sample"
    if rate.steps and not rate.audited:
        yield "", "OK steps count as sound, as none has been audited"
    yield "Lost", counts(stats.lost)
    yield "Cost", f"judge ${ledger.judge_cost:,.6f}, production ${ledger.production_cost:,.6f}"
    yield "Share", f"{share} in the last {ledger.window_hours:g} h; the budget is {ledger.budget:.1%}"
    yield "Left", f"${ledger.remaining:,.6f}, with ${ledger.reserved:,.6f} reserved for calls under way"
    for number, audit in enumerate(stats.audits):
        low, high = audit.interval
        yield (
            "" if number else "Audit",
            f"{audit.rule}: the judge disagreed on {audit.disagreed} of {audit.audited}, "
            f"{audit.disagreement:.1%} (95% interval {low:.1%} to {high:.1%})",
        )


def _time(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).isoformat(timespec="seconds")


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
