"""Refining stored conversations' risks, each with the model in force for its service."""

from collections.abc import Collection

from msgspec.structs import replace

from otel_gate.model.conversation import Conversation, Texts
from otel_gate.store import models
from otel_gate.store.queue import Queue
from otel_gate.triage.risk.features import is_estimated
from otel_gate.triage.risk.model import ServiceWeights, load_model
from otel_gate.triage.risk.refined import refine


class Risks:
    """What the queue has learned comes first, then `risk_model`, then the shipped weights."""

    def __init__(self, risk_model: str | None) -> None:
        self.base = load_model(risk_model)
        self._known: dict[str, tuple[int, ServiceWeights]] = {}

    def refine(self, queue: Queue, conversations: Collection[Conversation], texts: Texts) -> None:
        in_force = self.in_force(queue, {each.service for each in conversations})
        for conversation in conversations:
            refine(conversation, texts, in_force[conversation.service])

    def refine_unranked(self, queue: Queue, conversation: Conversation, texts: Texts) -> None:
        """For a reader, who should see the refined risks even before a worker has stored them."""
        if conversation.worth is None and any(is_estimated(step) and not step.result for step in conversation.steps):
            service = conversation.service
            if service not in self._known:
                self.in_force(queue, [service])
            refine(conversation, texts, self._known[service][1])

    def are_learned(self, service: str) -> bool:
        """Whether its conversations were last refined with weights that were fitted to its own answers."""
        return self._known[service][1].answers > 0

    def in_force(self, queue: Queue, services: Collection[str]) -> dict[str, ServiceWeights]:
        for service, edition in models.editions(queue, services).items():
            if service not in self._known or self._known[service][0] != edition:
                stored = models.read_model(queue, service) if edition else None
                model = replace(stored, weights=self.base.weights | stored.weights) if stored else self.base.of(service)
                self._known[service] = edition, model
        return {service: self._known[service][1] for service in services}
