"""Questions that several rules ask of a model's message history."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from otel_gate.model.step import Call, Turn
from otel_gate.model.tools import FAILED, Effect, Toolbox, ToolOutcome
from otel_gate.settings import Settings
from otel_gate.triage.effects import effect_of_call
from otel_gate.triage.results import outcome_of_call

MAX_ATTEMPTS = 50


class PastCall(NamedTuple):
    """A call in the history."""

    call: Call
    effect: Effect
    result: Turn | None

    def outcome(self) -> ToolOutcome | None:
        if self.result is None:
            return None
        return FAILED if self.result.failed else outcome_of_call(self.call, self.effect, self.result.text)


def attempts_in(history: Sequence[Turn], tools: Toolbox | None, settings: Settings) -> list[PastCall]:
    """The latest calls, oldest first."""
    latest = exchanges(history)[-MAX_ATTEMPTS:]
    return [PastCall(call, effect_of_call(call, tools, settings), result) for call, result in latest]


def exchanges(history: Sequence[Turn]) -> list[tuple[Call, Turn | None]]:
    """Each call with the turn that holds its result: matched by id, or else in order."""
    pairs: list[tuple[Call, Turn | None]] = []
    waiting: OrderedDict[str | int, int] = OrderedDict()  # a dict is slow to find its first key after many pops
    for turn in history:
        if turn.calls:
            waiting.clear()
            for call in turn.calls:
                waiting[call.id if call.id and call.id not in waiting else len(pairs)] = len(pairs)
                pairs.append((call, None))
        elif turn.role == "tool" and waiting:
            index = waiting.pop(turn.call_id if turn.call_id in waiting else next(iter(waiting)))
            pairs[index] = (pairs[index][0], turn)
    return pairs
