"""Feedback on its way to the store."""

from collections import deque
from collections.abc import Callable, Collection

from msgspec.structs import replace

from otel_gate.conversations.memory import Memory
from otel_gate.evidence.recorder import masked_id
from otel_gate.model.batch import ConversationName
from otel_gate.model.feedback import LONGEST_TEXT, Feedback

MOST_WAITING = 1_000  # each is of a bounded size
_LONGEST_NAME = 100


class FeedbackInbox:
    """`add` is quick, and safe on any thread. `take` is for one at a time."""

    def __init__(self, mask: Callable[[str], str], memory: Memory, services: Collection[str]) -> None:
        self._mask, self._memory, self._services = mask, memory, services
        self._waiting: deque[tuple[Feedback, bool]] = deque()
        self._has_dropped = False

    @property
    def has_updates(self) -> bool:
        return bool(self._waiting)

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= MOST_WAITING

    def add(self, feedback: Feedback, *, is_local: bool = False) -> None:
        """Feedback that `is_local` comes from the traced program itself, which may know its service by another name."""
        if self.is_full:
            self._has_dropped = True
        else:
            self._waiting.append((feedback, is_local))

    def take(self, warn: Callable[[str], None]) -> list[Feedback]:
        """Masked, and with what is known here of its conversation."""
        if self._has_dropped:
            warn("feedback comes faster than it can be stored, so some is dropped")
        taken = []
        for _ in range(len(self._waiting)):
            feedback, is_local = self._waiting.popleft()
            try:
                texts = self._texts_of(feedback)
            except Exception as error:  # most likely the user's mask function
                warn(f"feedback is stored without its words, because masking them raised {type(error).__name__}")
                texts = {"name": "", "label": "", "note": ""}
            named = feedback.conversation_id and masked_id(self._mask, feedback.conversation_id)
            service = self._own_service(feedback.service, named) if is_local else feedback.service
            if not named and (known := self._memory.traces.conversation_of(service, feedback.trace_id)):
                named = masked_id(self._mask, known)
            taken.append(replace(feedback, service=service, conversation_id=named, **texts))
        return taken

    def _texts_of(self, feedback: Feedback) -> dict[str, str]:
        limits = {"name": _LONGEST_NAME, "label": _LONGEST_NAME, "note": LONGEST_TEXT}
        return {field: self._mask(getattr(feedback, field))[:limit] for field, limit in limits.items()}

    def _own_service(self, given: str, conversation_id: str) -> str:
        services = sorted(self._services)
        for service in services:
            if self._memory.open.find(ConversationName(service, conversation_id, is_trace=False)):
                return service
        return services[0] if len(services) == 1 else given
