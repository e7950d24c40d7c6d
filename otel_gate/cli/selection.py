"""The options with which commands choose steps from a queue."""

from collections.abc import Iterable
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gate.cli.common import option, settings_from
from otel_gate.model.errors import GateError
from otel_gate.model.times import parse_time
from otel_gate.store import open_queue
from otel_gate.store.scope import Scope

if TYPE_CHECKING:
    from otel_gate.store.database import Access
    from otel_gate.store.queue import Queue
    from otel_gate.store.search import Filter, FoundStep

ID_HELP = "A span id, a trace id, a conversation id, or TRACE_ID:SPAN_ID."
IdsArgument = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help=ID_HELP, show_default=False)]
VersionOption = Annotated[str | None, option("TEXT", "Only this service.version.")]
SinceOption = Annotated[str | None, option("TIME", "Only steps from this UTC date or time, or an age such as 7d.")]
UntilOption = Annotated[str | None, option("TIME", "Only steps up to this one.")]
UserOption = Annotated[str | None, option("ID", "Only this end user's, as user.id or the like names them.")]


def existing_queue(config: Path | None, queue: str | None, services: list[str] | None, access: "Access") -> "Queue":
    return open_queue(settings_from(config, queue=queue), access, Scope(services or None))


def filter_of(version: str | None, since: str | None, until: str | None, user: str | None = None) -> "Filter":
    from otel_gate.dialects.conversation import as_id
    from otel_gate.store.search import Filter

    start = -inf if since is None else parse_time(since, "--since")
    end = inf if until is None else parse_time(until, "--until", is_end=True)
    if end <= start:
        raise GateError("--until must be later than --since")
    if (user := user and as_id(user).strip()) == "":
        raise GateError("--user is empty")
    return Filter(version=version and version[:100], since=start, until=end, user=user)


def selected(
    queue: "Queue", wanted: "Filter", ids: list[str] | None = None, having: str = "listed"
) -> Iterable["FoundStep"]:
    """The steps that pass the filter or, if there are `ids`, those of them that have one. Each id must name some."""
    from otel_gate.store.search import steps

    if not ids:
        return steps(queue, wanted, having=having)
    asked, found, entries = set(ids), set[str](), []
    for conversation, step in steps(queue, wanted, ids):
        if names := asked & {step.span_id, step.trace_id, step.key, conversation.id}:
            found |= names
            entries.append((conversation, step))
    if missing := asked - found:
        raise GateError(f"no step in {queue.name} has the id {min(missing)}")
    return entries


def preferring_listed(found: Iterable["FoundStep"]) -> list["FoundStep"]:
    """A trace's id names its one job or BAD step, whatever OK steps stand beside that."""
    steps = list(found)
    return [each for each in steps if each[1].is_listed] or steps
