"""What each target is owed: the results and labels of which it does not hold the present version.

No writer knows which targets a worker will name, so every answer is owed to all of them until it has been sent.
"""

from collections.abc import Iterator
from zlib import crc32

from otel_gate.model.conversation import TARGETS, AnswerKind, Conversation, Delivery, StoredStep

NOTHING = 0.0  # the version of an answer that does not exist
UNKNOWN = -1.0  # what a target holds once a delivery has begun, and until it is confirmed


def version_of(step: StoredStep, kind: AnswerKind) -> float:
    if kind == "result":
        return step.result.judged_at if step.result else NOTHING
    label = step.label
    return 1.0 + crc32(f"{label.outcome} {label.at} {label.note}".encode(errors="replace")) if label else NOTHING


def owed(step: StoredStep) -> Iterator[tuple[AnswerKind, str, float]]:
    """The kind of answer, the target, and the time from which it may be sent.

    A label that was removed is owed too. A result is only ever replaced, so one that is being judged again stays.
    """
    if step.result:
        yield from _behind("result", step.result_sent, step.result.judged_at)
    if step.label or step.label_sent:
        yield from _behind("label", step.label_sent, version_of(step, "label"))


def index_of(target: str, service: str) -> str:
    return f"outbox/{target}/{service}"


def entries_of(conversation: Conversation) -> dict[str, float]:
    """It is in the index of each target that is owed anything, by when the first of that falls due."""
    first: dict[str, float] = {}
    for step in conversation.steps:
        if step.result or step.label or step.label_sent:
            for _, target, due in owed(step):
                first[target] = min(due, first.get(target, due))
    return {index_of(target, conversation.service): due for target, due in first.items()}


def _behind(kind: AnswerKind, sent: dict[str, Delivery], version: float) -> Iterator[tuple[AnswerKind, str, float]]:
    for target in TARGETS:
        delivery = sent.get(target, _NEVER)
        if delivery.version != version:
            yield kind, target, delivery.due


_NEVER = Delivery()
