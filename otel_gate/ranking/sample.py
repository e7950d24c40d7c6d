"""The conversations that are judged at random, whatever their risk, so that the failure rate can be estimated."""

from otel_gate.model.conversation import SAMPLE_SHARE, Conversation


def chance_of(allowance: float, cost_of_everything: float) -> float:
    """The chance that spends a tenth of the allowance. No higher one is needed, as then every job is judged."""
    return SAMPLE_SHARE * min(1.0, allowance / cost_of_everything) if cost_of_everything else SAMPLE_SHARE


def draw(conversation: Conversation, chance: float) -> None:
    """A conversation has one draw, which covers the steps that it has yet to take."""
    if not conversation.chance:
        conversation.chance, conversation.drawn = chance, conversation.lot < chance
