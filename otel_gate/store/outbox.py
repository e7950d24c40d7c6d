"""The outbox: taking what a target is owed, and recording what became of it.

An answer is held for one worker while it is sent. If that worker dies, the hold lapses and another sends it again.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from math import inf

from msgspec import Struct

from otel_gate.model.conversation import AnswerKind, Conversation, Delivery, StoredStep
from otel_gate.store.owed import NOTHING, UNKNOWN, index_of, owed, version_of
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.shelf import Shelf

FIRST_WAIT_SECONDS = 1.0  # for a span that has not arrived; each wait is twice all those before it
LONGEST_WAIT_SECONDS = 3600.0
PATIENCE_SECONDS = 6 * 3600.0
CONVERSATIONS = 32  # in one transaction, for which the writers and the judge may have to wait
MOST_LISTED = 1_000_000


class DeliveryStatus(StrEnum):
    DELIVERED = "delivered"
    EARLY = "early"  # the target does not have the span yet
    NO_SPAN = "no_span"  # and it never came
    REFUSED = "refused"  # the target will never take it
    FAILED = "failed"  # the target is unavailable


class OutgoingAnswer(Struct, eq=False):
    """A step's result or label, on its way to one target."""

    conversation: str  # its key
    service: str
    step: StoredStep
    kind: AnswerKind
    version: float
    removals: int  # how many of the step's labels this target has deleted
    held_until: float

    @property
    def is_removal(self) -> bool:
        return self.version == NOTHING


class Outbox:
    """One target's part of it, for the queue's own services."""

    def __init__(self, queue: Queue, target: str) -> None:
        self._queue, self._target = queue, target

    def take(self, limit: int, hold_seconds: float) -> list[OutgoingAnswer]:
        """Hold up to `limit` answers that are due."""

        def take(shelved: Shelf) -> list[OutgoingAnswer]:
            now, answers = shelved.tx.now, list[OutgoingAnswer]()
            for conversation in shelved.load_listed(names, keys):
                in_order = sorted(self._owed(conversation), key=lambda each: each[2].due)
                if due := [(step, kind) for step, kind, sent in in_order if sent.due <= now][: limit - len(answers)]:
                    answers += [self._hold(conversation, step, kind, now + hold_seconds) for step, kind in due]
                    shelved.save(conversation)
            return answers

        names, keys = self._indexes(), self._keys(min(limit, CONVERSATIONS), within=0)
        return self._queue.write(take) if keys else []

    def record(
        self, statuses: Mapping[OutgoingAnswer, DeliveryStatus | None]
    ) -> list[tuple[OutgoingAnswer, DeliveryStatus]]:
        """End the holds. None is for an answer not tried. Returns the statuses, with NO_SPAN for the hopeless."""

        def record(shelved: Shelf) -> list[tuple[OutgoingAnswer, DeliveryStatus]]:
            # A conversation's key can change meanwhile, but its place in the index stays.
            moved = [key for _, key in shelved.tx.range(names, PAGE, held_until, held_until)]
            found = shelved.load([*(answer.conversation for answer in statuses), *moved]).values()
            steps = {step.id: step for conversation in found for step in conversation.steps}
            ended = []
            for answer, status in statuses.items():
                if (step := steps.get(answer.step.id)) and (sent := step.sent(answer.kind).get(self._target)):
                    status = _end(sent, answer, status, shelved.tx.now)
                ended += [(answer, status)] if status else []
            for conversation in found:
                shelved.save(conversation)
            return ended

        names, held_until = self._indexes(), next(iter(statuses)).held_until
        return self._queue.write(record)

    def hurry(self) -> None:
        """Make due now whatever is waiting to be tried again."""

        def hurry(conversation: Conversation) -> None:
            for _, _, sent in self._owed(conversation):
                sent.due = sent.due if sent.held else 0.0

        keys = self._keys(MOST_LISTED, after=0)
        for start in range(0, len(keys), PAGE):
            self._queue.update(keys[start : start + PAGE], hurry)

    def is_due_within(self, seconds: float) -> bool:
        return bool(self._keys(1, within=seconds))

    def conversations_waiting(self) -> int:
        return len(self._keys(MOST_LISTED))

    def _owed(self, conversation: Conversation) -> Iterator[tuple[StoredStep, AnswerKind, Delivery]]:
        for step in conversation.steps:
            for kind, target, _ in owed(step):
                if target == self._target:
                    yield step, kind, step.sent(kind).setdefault(target, Delivery())

    def _hold(self, conversation: Conversation, step: StoredStep, kind: AnswerKind, until: float) -> OutgoingAnswer:
        sent = step.sent(kind)[self._target]
        sent.version, sent.due, sent.held = UNKNOWN, until, True
        return OutgoingAnswer(
            conversation.key, conversation.service, step, kind, version_of(step, kind), sent.removals, until
        )

    def _indexes(self) -> list[str]:
        return self._queue.read(lambda _, services: [index_of(self._target, service) for service in services])

    def _keys(self, limit: int, after: float = -inf, within: float = inf) -> list[str]:
        """The conversations that fall due between these numbers of seconds from now."""
        names = self._indexes()
        found = self._queue.read(lambda tx, _: tx.range(names, limit, tx.now + after, tx.now + within))
        return [key for _, key in found]


def _end(sent: Delivery, answer: OutgoingAnswer, status: DeliveryStatus | None, now: float) -> DeliveryStatus | None:
    if not (sent.held and sent.due == answer.held_until):
        # Another worker has taken over. If it sent a later version, ours may have overwritten that.
        if status is DeliveryStatus.DELIVERED and not sent.held and sent.version != answer.version:
            sent.version = UNKNOWN
        return status
    sent.held = False
    if status is DeliveryStatus.EARLY:
        sent.early_since = sent.early_since or now
        if (waited := now - sent.early_since) < PATIENCE_SECONDS:
            sent.due = now + min(max(FIRST_WAIT_SECONDS, 2 * waited), LONGEST_WAIT_SECONDS)
            return status
        status = DeliveryStatus.NO_SPAN
    if status in (None, DeliveryStatus.FAILED):
        sent.due = now if status else 0.0  # to the back of the line, in case it is what makes the target fail
    else:
        sent.version, sent.due, sent.early_since = answer.version, 0.0, 0.0
        sent.removals += answer.is_removal
    return status
