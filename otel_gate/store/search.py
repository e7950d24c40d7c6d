"""Finding conversations and steps: by the catalog for a page of them, worst first, or by a scan for all of them."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, islice
from math import inf
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.model.conversation import Conversation, StoredStep, Texts
from otel_gate.store import catalog
from otel_gate.store.backend import Scored
from otel_gate.store.catalog import GRADES, Facet
from otel_gate.store.history import DAY
from otel_gate.store.queue import Queue

SCAN_SECONDS = 0.15
_AT_A_TIME = 40

FoundStep = tuple[Conversation, StoredStep]


class Filter(Struct, frozen=True, kw_only=True):
    """The queue itself is opened for the services that are wanted. Times are by the spans' clock."""

    version: str | None = None
    since: float = -inf
    until: float = inf
    outcome: str | None = None  # one of GRADES
    facets: tuple[Facet, ...] = ()  # all of one step
    text: str = ""

    def covers(self, day: int, version: str) -> bool:
        """For what is counted by UTC day. A day counts whole if the period touches it."""
        return self.since < (day + 1) * DAY and day * DAY < self.until and self.version in (None, version)


EVERYTHING = Filter()


class Found(Struct):
    conversations: list[tuple[Scored, Conversation]]  # each with its place in the list
    goes_on_after: Scored | None  # None at the end of the list
    looked_at: int


def steps(queue: Queue, wanted: Filter) -> Iterator[FoundStep]:
    """Stream the steps of this version and period, in order of their conversations' arrival."""
    for conversation in queue.conversations():
        for step in conversation.steps:
            if wanted.version in (None, step.version) and wanted.since <= step.happened < wanted.until:
                yield conversation, step


def with_texts(queue: Queue, entries: Iterable[FoundStep]) -> Iterator[tuple[Conversation, list[StoredStep], Texts]]:
    """Group streamed steps by conversation, and read the texts of a few conversations at a time."""
    groups = (list(group) for _, group in groupby(entries, key=lambda entry: entry[0].key))
    while some := list(islice(groups, _AT_A_TIME)):
        texts = queue.texts([group[0][0] for group in some])
        yield from ((group[0][0], [step for _, step in group], texts) for group in some)


def worst_first(
    queue: Queue, wanted: Filter, limit: int, after: Scored | None = None, test: Callable[[Conversation], bool] = bool
) -> Found:
    """Up to `limit` conversations whose last step is in the period. A long search returns early, to be continued."""
    found, deadline, needle = Found([], None, 0), time.monotonic() + SCAN_SECONDS, wanted.text.casefold()
    for places in _places(queue, wanted, after or (-inf, "")):
        fitting = {each.key: each for each in queue.get(key for _, key in places) if _fits(each, wanted) and test(each)}
        texts = queue.texts(fitting.values()) if needle else {}
        for place in places:
            conversation = fitting.get(place[1])
            if conversation and (not needle or _mentions(conversation, texts, needle)):
                if len(found.conversations) == limit:
                    return found
                found.conversations.append((place, conversation))
            found.goes_on_after = place
            found.looked_at += 1
        if time.monotonic() > deadline:
            return found
    found.goes_on_after = None
    return found


def tally(queue: Queue, wanted: Filter) -> Counter[Facet]:
    """The catalog's counts for this version, over the UTC days that the period touches. Each version is a facet too."""
    counts = Counter[Facet]()
    for group in queue.read(lambda tx, services: tx.counters([catalog.counters_of(each) for each in services])):
        names: list[Any] = msgspec.json.decode(f"[{','.join(group)}]")
        for (day, version, *facet), count in zip(names, group.values(), strict=True):
            if wanted.covers(day, version):
                counts[tuple(facet)] += round(count)
                counts["version", version] += round(count) * (facet[0] == "outcome")
    return +counts


def _places(queue: Queue, wanted: Filter, after: Scored) -> Iterator[list[Scored]]:
    facet = wanted.facets[0] if wanted.facets else ("version", wanted.version) if wanted.version else ()

    def first(count: int, low: float, high: float) -> list[Scored]:
        return queue.read(lambda tx, all_: tx.range([catalog.list_of(each, facet) for each in all_], count, low, high))

    for grade in GRADES[wanted.outcome] if wanted.outcome else range(GRADES["pass"].stop):
        low, high = catalog.score_of(grade, wanted.until), catalog.score_of(grade, wanted.since)
        count = _AT_A_TIME
        while after[0] <= high:
            listed = first(count, max(low, after[0]), high)
            new = [place for place in listed if place > after]
            for start in range(0, len(new), _AT_A_TIME):
                yield new[start : start + _AT_A_TIME]
            if len(listed) < count:
                break
            # Those of one minute share a score, so each read starts again from the first of them.
            after = max(after, listed[-1])
            count = _AT_A_TIME + 2 * sum(score == after[0] for score, _ in listed)


def _fits(conversation: Conversation, wanted: Filter) -> bool:
    return (
        wanted.version in (None, conversation.version)
        and wanted.since <= conversation.last_active < wanted.until
        and wanted.outcome in (None, catalog.outcome_of(conversation))
        and any(has_facets(step, wanted) for step in conversation.steps)
    )


def has_facets(step: StoredStep, wanted: Filter) -> bool:
    """Among failed conversations, only the faults count."""
    return (step.is_fault or wanted.outcome != "fail") and set(wanted.facets) <= set(catalog.facets_of(step))


def _mentions(conversation: Conversation, texts: Texts, needle: str) -> bool:
    """Instructions are left out, since every conversation shares them."""
    words = [conversation.id]
    for line in conversation.lines:
        words += (line.tool, texts.get(line.digest, "")) if line.role != "instructions" else ()
    for step in conversation.steps:
        words += (step.key, step.label.note if step.label else "", (step.result and step.result.explanation) or "")
    return needle in "\n".join(words).casefold()
