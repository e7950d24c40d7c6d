"""What waits in the store is masked first, since a step's content is otherwise masked only once it is read."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from otel_gate.conversations.traces import Traces
from otel_gate.dialects.conversation import CONVERSATION_KEYS, USER_KEYS
from otel_gate.evidence.masking import masker, named_masker
from otel_gate.evidence.recorder import masked_id
from otel_gate.model.log_record import AwaitedSpan, ContentPart
from otel_gate.model.span import Event
from otel_gate.model.values import as_text, parse
from otel_gate.settings import Settings


class WaitingMasks:
    """Its methods raise whatever the user's mask function does."""

    def __init__(self, settings: Settings, traces: Traces) -> None:
        self._named, self._id, self._traces = named_masker(settings), partial(masked_id, masker(settings)), traces

    def parts(self, parts: Sequence[ContentPart]) -> list[ContentPart]:
        """Together, so that a secret that one message gives away is masked in the others."""
        values = [value if isinstance(value := parse(part.text), dict | list) else part.text for part in parts]
        masked = self._named("", values)
        return [replace(part, text=as_text(value)) for part, value in zip(parts, masked, strict=True)]

    def span(self, awaited: AwaitedSpan) -> AwaitedSpan:
        """It names its conversation and user, which another process could not tell from its trace."""
        span, named = awaited.span, self._named
        name = self._traces.note(span)
        ids = {CONVERSATION_KEYS[0]: "" if name.is_trace else name.id, USER_KEYS[0]: self._traces.end_user_of(span)}
        masked = replace(
            span,
            name=named("", span.name),
            attributes=named("", span.attributes) | {key: self._id(id) for key, id in ids.items() if id},
            events=[Event(event.name, named("", event.attributes)) for event in span.events],
            status_message=named("", span.status_message),
        )
        return replace(awaited, span=masked, billed=False)  # its cost is stored with it
