"""Questions that several rules ask of a model's message history."""

from collections.abc import Iterator, Sequence

from otel_gate.steps.step import Call, Turn
from otel_gate.triage.results import EMPTY_BODY, FAILED, outcome_of


def exchanges(history: Sequence[Turn]) -> list[tuple[Call, Turn | None]]:
    """Each call with the turn that holds its result: matched by id, or else in order."""
    pairs: list[tuple[Call, Turn | None]] = []
    waiting: dict[str | int, int] = {}
    for turn in history:
        if turn.calls:
            waiting = {}
            for call in turn.calls:
                waiting[call.id if call.id and call.id not in waiting else len(pairs)] = len(pairs)
                pairs.append((call, None))
        elif turn.role == "tool" and waiting:
            index = waiting.pop(turn.call_id if turn.call_id in waiting else next(iter(waiting)))
            pairs[index] = (pairs[index][0], turn)
    return pairs


def went_wrong(result: Turn) -> bool:
    return result.failed or outcome_of(result.text) in (FAILED, EMPTY_BODY)


def since_last_reply(history: Sequence[Turn]) -> Iterator[Turn]:
    """The turns that the model has not yet acted on, newest first."""
    for turn in reversed(history):
        if turn.role == "assistant":
            return
        yield turn


def last_text(history: Sequence[Turn], role: str) -> str:
    return next((turn.text for turn in reversed(history) if turn.role == role and turn.text), "")
