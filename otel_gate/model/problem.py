"""A problem is the findings that one change to the agent would fix. It holds no text of any conversation."""

from typing import Literal

from msgspec import Struct

from otel_gate.model.conversation import digest_of
from otel_gate.model.pattern import Pattern

ProblemState = Literal["open", "fixed", "ignored"]
ProblemKind = Literal["mistake", "criterion", "rule", "tool_error"]
PatternState = Literal["suspected", "trusted", "dropped"]

OTHER = "other"  # in place of an id, for the findings that are in no problem yet
LONGEST_TITLE, LONGEST_CHANGE = 100, 300


class Problem(Struct):
    id: str
    service: str
    kind: ProblemKind
    title: str
    change: str = ""  # what to change in the agent
    state: ProblemState = "open"
    merged_into: str | None = None  # its findings and patterns keep its id, and count for that one
    first_version: str = ""  # these four outlive the findings
    last_version: str = ""
    first_seen: float = 0.0
    last_seen: float = 0.0
    fixed_at: float = 0.0
    news: Literal["", "new", "reopened"] = "new"  # that nobody has been told yet
    failed_draft: int = 0  # how many conversations the last pattern that came to nothing had to go on
    unfixed_versions: list[str] = []  # those that it is known to be in, once it is marked as fixed

    @classmethod
    def named(cls, service: str, kind: ProblemKind, key: str, title: str, change: str) -> "Problem":
        """Any process that finds the same `key` arrives at the same problem."""
        return cls(digest_of(service, kind, key)[:8], service, kind, title[:LONGEST_TITLE], change)


class LearnedPattern(Struct):
    id: str
    problem: str
    service: str
    state: PatternState
    created: float
    pattern: Pattern
    drafted_from: list[str]  # the keys of the conversations that the model was shown
