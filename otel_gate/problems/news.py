"""What people are told of new and reopened problems: titles and counts, and nothing from a transcript."""

from collections import Counter
from typing import NamedTuple

from otel_gate.evidence.reading import shortened
from otel_gate.model.problem import Problem
from otel_gate.pages.figures import counted, percent
from otel_gate.problems.listing import Listed

MOST_APART = 5  # more problems than this are summed up, and so many of them are named
_NAME_LENGTH = 80


class Notice(NamedTuple):
    lines: list[str]
    problems: list[Problem]


def notices_of(rows: list[Listed], most_messages: int) -> list[Notice]:
    """`rows` are one service's, worst first."""
    if len(rows) <= min(most_messages, MOST_APART):
        return [Notice(_of_one(row), [row.problem]) for row in rows]
    return [Notice(_of_many(rows), [row.problem for row in rows])]


def _of_one(row: Listed) -> list[str]:
    problem = row.problem
    version, since = (problem.first_version, "First") if problem.news == "new" else (problem.last_version, "Now")
    release = f" {since} seen in {shortened(version, _NAME_LENGTH)}." * bool(version)
    share = f"{'at least' if row.at_least else 'an estimated'} {percent(row.share)}"
    return [
        f"{problem.news.capitalize()} problem in {shortened(problem.service, _NAME_LENGTH)}: {problem.title}",
        f"{_counts(row)}, {share} of all. Harm: {row.harm}.{release}",
        f"otel-gate problems show {problem.id}",
    ]


def _of_many(rows: list[Listed]) -> list[str]:
    kinds = " and ".join(f"{count} {news}" for news, count in sorted(Counter(r.problem.news for r in rows).items()))
    named = [f"{r.problem.id} ({r.problem.news}): {r.problem.title}. {_counts(r)}." for r in rows[:MOST_APART]]
    rest = f"And {len(rows) - len(named)} more: " * (len(rows) > len(named))
    service = shortened(rows[0].problem.service, _NAME_LENGTH)
    return [f"{kinds} problems in {service}, worst first:", *named, f"{rest}otel-gate problems"]


def _counts(row: Listed) -> str:
    tally = row.tally
    return counted(tally.conversations, "conversation") + f" of {counted(tally.users, 'user')}" * bool(tally.users)
