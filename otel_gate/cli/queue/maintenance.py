"""`otel-gate queue retry` and `purge`."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gate.cli.common import ConfigOption, Format, FormatOption, QueueOption, ServiceOption
from otel_gate.cli.selection import (
    IdsArgument,
    SinceOption,
    UntilOption,
    VersionOption,
    existing_queue,
    filter_of,
    selected,
)
from otel_gate.model.conversation import State, StoredStep
from otel_gate.model.errors import GateError

if TYPE_CHECKING:
    from otel_gate.store.search import FoundStep


def retry(
    ids: IdsArgument = None,
    errors: Annotated[
        bool, typer.Option("--errors", help="Also the jobs that a judge's error left for review.")
    ] = False,
    queue: QueueOption = None,
    service: ServiceOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Queue jobs again: those named, or all that were set aside."""
    wanted = filter_of(version, since, until)
    with existing_queue(config, queue, service) as opened:
        entries = [entry for entry in selected(opened, wanted, ids) if ids or entry[1].state is State.SET_ASIDE]
        if errors:
            entries += [(each, step) for each, step in selected(opened, wanted) if step.result and step.result.error]
        retried = sum(opened.retry(steps) for steps in _by_conversation(entries))
    print(json.dumps({"retried": retried}) if format is Format.json else f"Jobs queued again: {retried}")


def purge(
    ids: IdsArgument = None,
    state: Annotated[State | None, typer.Option(help="Delete the jobs in this state. [default: done]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every job, BAD step and label.")] = False,
    queue: QueueOption = None,
    service: ServiceOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Delete jobs and results. A transcript goes with its last step. Leased jobs, the ledger and the counts stay."""
    if bool(ids) + bool(state) + everything > 1:
        raise GateError("give only one of ids, --state and --all")

    def is_chosen(step: StoredStep) -> bool:
        return bool(ids) or everything or (step.state is (state or State.DONE) and not step.label)

    wanted = filter_of(version, since, until)
    with existing_queue(config, queue, service) as opened:
        opened.hides_expired = False  # after a long pause, expiry doubts the clock and deletes nothing yet
        chosen = (entry for entry in selected(opened, wanted, ids) if is_chosen(entry[1]))
        opened.expire()
        purged = sum(opened.purge(steps) for steps in _by_conversation(chosen))
        left = opened.snapshot().jobs(*State)
    if format is Format.json:
        print(json.dumps({"purged": purged, "left": left}))
    else:
        hint = " (--all deletes unjudged jobs too)" if left and not (ids or state or everything) else ""
        print(f"Jobs deleted: {purged}. Left: {left}{hint}")


def _by_conversation(entries: Iterable["FoundStep"]) -> Iterator[dict[str, set[str]]]:
    """The steps' ids by their conversation's key, a transaction's worth at a time."""
    ids = ((conversation.key, step.id) for conversation, step in entries)
    while some := list(islice(ids, 1000)):
        steps: dict[str, set[str]] = {}
        for key, step in some:
            steps.setdefault(key, set()).add(step)
        yield steps
