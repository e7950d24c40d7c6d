"""Masking the page's previews by all that their conversations show to be secret."""

from contextlib import suppress

from otel_gate.conversations.secrets import MAX_SECRETS, Secrets
from otel_gate.dialects.conversation import conversation_id
from otel_gate.evidence.masking import masker
from otel_gate.evidence.messages import Messages, secrets_in
from otel_gate.model.placeholders import NUMBERED, UNNUMBERED
from otel_gate.model.recent import Recent
from otel_gate.model.secrets import Secret
from otel_gate.model.step import Step
from otel_gate.settings import Settings

MAX_TRACES = 100_000
MAX_BYTES = 50_000_000  # of secrets. Later ones are masked only where they are found.
_SECRET_BYTES = 300


class PreviewMasker:
    def __init__(self, settings: Settings) -> None:
        self._mask = masker(settings)
        self._messages = Messages(settings, self._mask)
        self._conversations: Recent[str, str] = Recent(MAX_TRACES)  # by trace
        self._known: dict[str, set[Secret]] = {}  # by trace, and by conversation
        self._bytes = 0

    def note(self, step: Step) -> None:
        trace, found = step.span.trace_id[:64], set[Secret]()
        with suppress(Exception):  # the gate reports a failure of the user's mask function
            found.update(secrets_in(self._messages.seen_by(step) + self._messages.said_by(step)))
        if named := conversation_id(step.span):
            self._conversations.put(trace, f"{step.span.service} {named}")
        self._add(trace, found)
        self._add(self._conversations.get(trace, ""), self._known.get(trace, set()))

    def mask(self, trace: str, text: str) -> str:
        known = self._known.get(self._conversations.get(trace, trace), ())
        found, secrets = sorted(known, key=lambda secret: secret.value), Secrets()
        text = self._mask.mark(text, found)
        secrets.learn(found)
        return NUMBERED.sub(UNNUMBERED, secrets.mask(text))

    def _add(self, name: str, found: set[Secret]) -> None:
        if (
            name
            and found
            and self._bytes < MAX_BYTES
            and len(known := self._known.setdefault(name, set())) < MAX_SECRETS
        ):
            self._bytes += sum(len(secret.value) + _SECRET_BYTES for secret in found - known)
            known |= found
