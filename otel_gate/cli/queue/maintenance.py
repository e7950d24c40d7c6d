"""`otel-gate queue retry` and `purge`."""

import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gate.cli.common import ConfigOption, Format, FormatOption, QueueOption, ServiceOption
from otel_gate.cli.selection import (
    IdsArgument,
    SinceOption,
    UntilOption,
    UserOption,
    VersionOption,
    existing_queue,
    filter_of,
    selected,
)
from otel_gate.model.conversation import State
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
    with existing_queue(config, queue, service, "write") as opened:
        entries = [
            entry for entry in selected(opened, wanted, ids, "set_aside") if ids or entry[1].state is State.SET_ASIDE
        ]
        if errors:
            entries += [
                (each, step)
                for each, step in selected(opened, wanted, having="done")
                if step.result and step.result.error
            ]
        retried = sum(opened.retry(steps) for steps in _by_conversation(entries))
    print(json.dumps({"retried": retried}) if format is Format.json else f"Jobs queued again: {retried}")


def purge(
    ids: IdsArgument = None,
    state: Annotated[State | None, typer.Option(help="Delete the jobs in this state. [default: done]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Delete every job, BAD step and label.")] = False,
    user: UserOption = None,
    queue: QueueOption = None,
    service: ServiceOption = None,
    version: VersionOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Delete jobs and results, with the text that no other step saw. Leased jobs, the ledger and the counts stay.

    --user erases all of one person's steps, text, labels and findings, even while a judge is reading them.
    """
    from otel_gate.store import erasures
    from otel_gate.store.scope import stored_name
    from otel_gate.store.search import services_of_user

    if bool(ids) + bool(state) + (everything or user is not None) > 1:
        raise GateError("give only one of ids, --state, --all and --user")
    wanted, is_whole = filter_of(version, since, until, user), bool(ids or everything or user)
    with existing_queue(config, queue, service, "write") as opened:
        if unknown := set(map(stored_name, service or ())).difference(opened.services()):
            raise GateError(f"{opened.name} has no service named {min(unknown)}")
        owners = services_of_user(opened, wanted.user) if wanted.user else []
        if owners[1:] and not service:
            raise GateError(f"several services have this user; name each to erase with --service: {', '.join(owners)}")
        if wanted.user and not (version or since or until):
            opened.write(partial(erasures.record, user=wanted.user, services=service or owners))
        opened.hides_expired = False  # after a long pause, expiry doubts the clock and deletes nothing yet
        steps = selected(opened, wanted, ids)
        chosen = (each for each in steps if is_whole or (each[1].state is (state or State.DONE) and not each[1].label))
        opened.expire()
        purged = sum(opened.purge(some, erase=bool(user)) for some in _by_conversation(chosen))
        if user:
            opened.erase_ownerless()
        opened.erase_deleted(thoroughly=bool(user))
        left = sum(opened.snapshot().states.values())
    if format is Format.json:
        print(json.dumps({"purged": purged, "left": left}))
    elif user and not owners:
        print("No stored conversation names this user. Those from before format 3 name none; purge them by id.")
    else:
        hint = " (--all deletes unjudged jobs too)" if left and not (is_whole or state) else ""
        print(f"Jobs deleted: {purged}. Left: {left}{hint}")


def _by_conversation(entries: Iterable["FoundStep"]) -> Iterator[dict[str, set[str]]]:
    """The steps' ids by their conversation's key, a transaction's worth at a time."""
    groups = ((key, {step.id for _, step in own}) for key, own in groupby(entries, lambda entry: entry[0].key))
    while some := list(islice(groups, 200)):
        steps: dict[str, set[str]] = {}
        for key, ids in some:
            steps.setdefault(key, set()).update(ids)
        yield steps
