"""What the rules are given: a step, and what the run's memory adds to it."""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct

from otel_gate.settings import Settings
from otel_gate.steps.step import Decision, Step
from otel_gate.steps.tools import Toolbox
from otel_gate.triage.effects import Effect
from otel_gate.triage.results import Outcome


class Repeat(Enum):
    PROVEN = 1  # the same call gave the same result, and nothing changed between
    LIKELY = 2  # the same, but a span that shows a change may still be on its way
    UNKNOWN = 3  # the memory or the content that would tell is gone
    SIMILAR = 4  # one of several calls that barely differ


class Case(Struct, gc=False):
    step: Step
    settings: Settings
    tools: Toolbox | None = None
    effects: Sequence[Effect] = ()  # of the tool that ran, or of each call that the model asked for
    outcome: Outcome | None = None
    repeat: Repeat | None = None
    ran: Sequence[str] = ()  # tools that may have changed state earlier in the run, from their own spans
    used_tools: bool = False  # the run has had a tool span
    facts: Any = None  # for the rules on declared facts, the step's Record


Rule = Callable[[Case], Decision | None]
