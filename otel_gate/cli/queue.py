"""`otel-gate queue`: read and maintain the judge's queue."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from otel_gate.cli.common import ConfigOption, Format, FormatOption, QueueOption, option, printable, settings_from
from otel_gate.model.errors import GateError
from otel_gate.store import open_queue
from otel_gate.store.records import Entry, Outcome, State

if TYPE_CHECKING:
    from otel_gate.store.base import Queue
    from otel_gate.store.stats import Stats

app = typer.Typer(help="Read and maintain the judge's queue.", no_args_is_help=True, rich_markup_mode=None)

ID_HELP = "A span id, a trace id, or TRACE_ID:SPAN_ID."
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=ID_HELP, show_default=False)]
ROW = "{:<32}  {:<16}  {:<11}  {:<4}  {:<12}  {:<24}  {}"


@app.command()
def stats(
    queue: QueueOption = None,
    budget: Annotated[float | None, option("SHARE", "Compare spending with this. [default: the last worker's]")] = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Show states, outcomes, losses, spending against the budget, audits, and why jobs wait."""
    from otel_gate.store.stats import read_stats

    settings = settings_from(config, queue=queue, budget=budget)
    with open_queue(settings, create=False) as opened:
        found = read_stats(opened, settings, budget)
    if format is Format.json:
        print(json.dumps(msgspec.to_builtins(found), indent=2))
    else:
        for label, text in _stats_lines(found):
            print(printable(f"{label:<10}{text}"))


@app.command("list")
def list_jobs(
    queue: QueueOption = None,
    state: Annotated[State | None, typer.Option(help="Only jobs in this state.")] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="Only jobs with this outcome.")] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="Stop after this many.")] = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """List jobs and their results in order of arrival, without the evidence."""
    with _open(config, queue) as opened:
        entries = opened.entries(state)
        if outcome:
            entries = (entry for entry in entries if entry.result and entry.result.outcome == outcome)
        if format is Format.json:
            print("[", end="")
            for number, entry in enumerate(islice(entries, limit)):
                print("," if number else "", json.dumps(_fields(entry)), sep="\n", end="")
            print("\n]")
            return
        print(ROW.format("TRACE", "SPAN", "STATE", "RISK", "OUTCOME", "SERVICE", "RULE"))
        for entry in islice(entries, limit):
            job, result = entry.job, entry.result
            risk, service, rule = (f"{job.risk:.2f}", job.service, job.rule) if job else ("-", "-", "-")
            trace_id, _, span_id = entry.key.partition(":")
            row = ROW.format(trace_id, span_id, entry.state, risk, result.outcome if result else "-", service, rule)
            print(_one_line(row))


@app.command()
def show(
    id: Annotated[str, typer.Argument(help=ID_HELP)],
    span_id: Annotated[str | None, typer.Argument(help="The span id, after a trace id.", show_default=False)] = None,
    queue: QueueOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Show one job with its evidence and result."""
    with _open(config, queue) as opened:
        entry, *others = _named(opened, [f"{id}:{span_id}" if span_id else id])
    if others:
        keys = ", ".join(each.key for each in [entry, *others[:9]])
        raise GateError(f"{len(others) + 1} jobs have the id {id}; name one, such as {keys}")
    fields = _fields(entry)
    evidence = entry.job.evidence if entry.job else None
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
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Queue jobs again: those named, or all that were set aside."""
    with _open(config, queue) as opened:
        retried = _apply(opened.retry, _named(opened, ids) if ids else opened.entries(State.SET_ASIDE))
        if errors:
            failed = (entry for entry in opened.entries(State.DONE) if entry.result and entry.result.error)
            retried += _apply(opened.retry, failed)
    print(json.dumps({"retried": retried}) if format is Format.json else f"Jobs queued again: {retried}")


@app.command()
def purge(
    ids: IdsArgument = None,
    state: Annotated[State | None, typer.Option(help="Delete the jobs in this state. [default: done]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every job, judged or not.")] = False,
    queue: QueueOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Delete jobs with their evidence and results. Leased jobs, the ledger and the counts stay."""
    if bool(ids) + bool(state) + everything > 1:
        raise GateError("give only one of ids, --state and --all")
    with _open(config, queue) as opened:
        chosen = _named(opened, ids) if ids else opened.entries(None if everything else state or State.DONE)
        purged = _apply(opened.remove, chosen)
        left = sum(count for count, _ in opened.snapshot().states.values())
    if format is Format.json:
        print(json.dumps({"purged": purged, "left": left}))
    else:
        hint = " (--all deletes unjudged jobs too)" if left and not (ids or state or everything) else ""
        print(f"Jobs deleted: {purged}. Left: {left}{hint}")


def _open(config: Path | None, queue: str | None) -> "Queue":
    return open_queue(settings_from(config, queue=queue), create=False)


def _named(queue: "Queue", ids: list[str]) -> list[Entry]:
    entries = []
    for name in ids:
        found = queue.get([name]) or [each for each in queue.entries(containing=name) if name in each.key.split(":")]
        if not found:
            raise GateError(f"no job in {queue.name} has the id {name}")
        entries += found
    return entries


def _apply(change: Callable[[list[str]], int], entries: Iterable[Entry]) -> int:
    keys, changed = (entry.key for entry in entries), 0
    while batch := list(islice(keys, 500)):
        changed += change(batch)
    return changed


def _fields(entry: Entry) -> dict[str, Any]:
    trace_id, _, span_id = entry.key.partition(":")
    job = msgspec.structs.asdict(entry.job) if entry.job else {}
    job.pop("evidence", None)
    return {
        "trace_id": trace_id,
        "span_id": span_id,
        "state": entry.state,
        **job,
        "created": _time(entry.created),
        "failures": entry.failures,
        "problem": entry.problem,
        "outcome": entry.result.outcome if entry.result else None,
        "result": msgspec.to_builtins(entry.result),
    }


def _stats_lines(stats: "Stats") -> Iterator[tuple[str, str]]:
    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in by_name.items()) or "none"

    ledger = stats.ledger
    share = "no production cost" if ledger.cost_share is None else f"{ledger.cost_share:.1%}"
    yield "Queue", stats.queue
    yield "Jobs", counts(stats.states)
    if stats.oldest_waiting_seconds:
        yield "Oldest", f"has waited {stats.oldest_waiting_seconds:,.0f} s"
    for number, reason in enumerate(stats.waiting_because):
        yield "" if number else "Waiting", reason
    yield "Outcomes", counts(stats.outcomes)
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
