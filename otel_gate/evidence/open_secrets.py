"""The secrets of the conversations that this process has seen lately."""

from collections import OrderedDict
from collections.abc import Sequence

from otel_gate.conversations.open import OpenConversation
from otel_gate.conversations.secrets import Secrets, renumbered
from otel_gate.model.batch import ConversationName
from otel_gate.model.secrets import KnownSecrets, Secret

MAX_BYTES = 8_000_000
_OWN_BYTES = 1_000


class OpenSecrets:
    """It masks the texts that an open conversation keeps. The store masks its own, by what each record knows."""

    def __init__(self) -> None:
        self._by_name: OrderedDict[ConversationName, Secrets] = OrderedDict()
        self._bytes = 0

    def known(self, name: ConversationName) -> KnownSecrets:
        return secrets.known if self._by_name and (secrets := self._by_name.get(name)) else ()

    def mask(self, name: ConversationName, text: str) -> str:
        return secrets.mask(text) if self._by_name and (secrets := self._by_name.get(name)) else text

    def learn(self, name: ConversationName, found: Sequence[Secret], opened: OpenConversation) -> bool:
        """Whether any is new."""
        if not found:
            return False
        secrets = self._take(name)
        last = secrets.last
        if is_new := secrets.learn(found):
            opened.texts = {digest: secrets.mask(text, after=last) for digest, text in opened.texts.items()}
        self._by_name[name] = secrets
        self._bytes += secrets.size + _OWN_BYTES
        while self._bytes > MAX_BYTES and len(self._by_name) > 1:
            self._take(next(iter(self._by_name)))
        return is_new

    def join(
        self, name: ConversationName, opened: OpenConversation, trace_name: ConversationName, trace: OpenConversation
    ) -> bool:
        """Give a trace's secrets and texts to its conversation. Returns whether any secret is new there."""
        own = self._take(trace_name)
        is_new = self.learn(name, own.known, opened)
        if secrets := self._by_name.get(name):
            numbers = {own.numbers[value]: secrets.numbers[value] for value in own.numbers.keys() & secrets.numbers}
            trace.texts = {digest: secrets.mask(renumbered(text, numbers)) for digest, text in trace.texts.items()}
        opened.texts |= trace.texts
        return is_new

    def _take(self, name: ConversationName) -> Secrets:
        if (secrets := self._by_name.pop(name, None)) is None:
            return Secrets()
        self._bytes -= secrets.size + _OWN_BYTES
        return secrets
