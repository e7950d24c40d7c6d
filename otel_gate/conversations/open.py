"""The conversations that this process is in the middle of."""

from collections import OrderedDict
from collections.abc import Callable

from msgspec import Struct

from otel_gate.conversations import transcript
from otel_gate.model.batch import ConversationName, Message, StepRecord
from otel_gate.model.conversation import Conversation

_LINE_BYTES = 300
_OWN_BYTES = 1_500


class Agent(Struct, frozen=True, gc=False):
    """The model of a conversation's latest call."""

    model: str = ""
    provider: str = ""
    at: float = 0.0


class OpenConversation(Struct):
    conversation: Conversation
    agent: Agent = Agent()
    instructions: list[Message] = []  # the latest that were recorded in full
    replied: tuple[str, str] = ("", "")  # the digest of the latest reply under those, and its end user
    results: list[Message] = []  # the long ones since the latest model call
    held: list[StepRecord] | None = []  # OK steps, until a job or a BAD step makes them worth storing; then None
    texts: dict[str, str] = {}  # kept only for a reader of closed conversations
    counted: dict[str, float] = {}  # what the projection has added to the ledger for it, by basis
    content_bytes: int = 0  # of what is held, and of the texts
    size: int = 0


class OpenConversations:
    """When they take too much room, the one that has been quiet longest closes. For one thread at a time."""

    def __init__(self, on_close: Callable[[OpenConversation], None], max_bytes: int) -> None:
        self._on_close, self._max_bytes = on_close, max_bytes
        self._open: OrderedDict[ConversationName, OpenConversation] = OrderedDict()
        self._changed: dict[ConversationName, OpenConversation] = {}
        self._bytes = 0

    def get(self, name: ConversationName) -> OpenConversation:
        """Call `changed` when done with it."""
        if (found := self._open.get(name)) is not None and not transcript.is_full(found.conversation):
            self._open.move_to_end(name)
            return found
        opened = OpenConversation(transcript.begin(name))
        if found is not None:
            self._on_close(self._remove(name))
            opened.conversation.continued, opened.agent = True, found.agent
        self._open[name] = opened
        return opened

    def changed(self, name: ConversationName) -> None:
        self._changed[name] = opened = self._open[name]
        size = _OWN_BYTES + opened.content_bytes + _LINE_BYTES * len(opened.conversation.lines)
        size += sum([len(message.text) for message in (*opened.instructions, *opened.results)])
        self._bytes += size - opened.size
        opened.size = size
        while self._bytes > self._max_bytes and len(self._open) > 1:
            self._on_close(self._remove(next(iter(self._open))))

    def find(self, name: ConversationName) -> OpenConversation | None:
        return self._open.get(name)

    def take_trace(self, name: ConversationName) -> OpenConversation | None:
        return self._remove(name) if name in self._open else None

    def take_changed(self) -> list[OpenConversation]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def close_all(self) -> None:
        for name in list(self._open):
            self._on_close(self._remove(name))

    def _remove(self, name: ConversationName) -> OpenConversation:
        self._changed.pop(name, None)
        self._bytes -= self._open[name].size
        return self._open.pop(name)
