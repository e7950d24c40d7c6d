"""What formats 1 and 2 have in common."""

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

import msgspec
from msgspec.structs import astuple

from otel_gate.model.conversation import Conversation
from otel_gate.store.database import Row
from otel_gate.store.reports import WorkerStatus
from otel_gate.store.totals import Account

REDIS_PREFIX = "otel-gate"
DAMAGE = (ValueError, TypeError, KeyError, RecursionError)


def cost_rows(account: Account, notes: Iterable[Sequence[float]], totals: Sequence[float]) -> list[Row]:
    """A note was a time, and the running totals just before it. The amounts are in the order of the costs table."""
    marks = [(0.0, *[0.0] * len(totals)), *sorted(map(tuple, notes)), (0.0, *totals)]
    rows: list[Row] = [
        (a[0], *account, "", *(y - x for x, y in zip(a[1:], b[1:], strict=True))) for a, b in pairwise(marks)
    ]
    if account[1]:  # a backlog has no window. Its times are kept, as an import knows the queue by them.
        return [(0.0, *account, "", *totals), *((*row[:4], *[0.0] * len(totals)) for row in rows[1:])]
    return rows


def event_rows(account: Account, counts: dict[str, float]) -> list[Row]:
    """The other counts followed from the stored conversations."""
    named = ((*name.removeprefix("audit/").partition("/")[::2], count) for name, count in counts.items())
    subjects = ("steps", "lost", "outcome", "calls", "labels", "agree", "disagree")
    return [(*account, subject, name, "", round(count)) for subject, name, count in named if subject in subjects]


def worker_rows(reports: dict[str, bytes | None]) -> list[Row]:
    return [(name, *astuple(msgspec.json.decode(said, type=WorkerStatus))) for name, said in reports.items() if said]


def all_before_each_step(conversation: Conversation) -> dict[str, Collection[str]]:
    """Neither format says what a step saw, so that nothing is lost it is taken to have seen all before it."""
    digests = [line.digest for line in conversation.lines]
    ends = {line.step: end for end, line in enumerate(conversation.lines, 1)}
    return {step.id: digests[: ends.get(step.id, len(digests))] for step in conversation.steps}
