"""The conversations that are judged at random, whatever their risk, so that the failure rate can be estimated."""

from otel_gate.model.conversation import SAMPLE_SHARE, Conversation

FEWEST_DRAWN = 4  # a smaller sample would overrun its tenth of the budget, and tell little


def chance_of(allowance: float, cost_of_everything: float) -> float:
    """The chance that spends a tenth of the allowance. No higher one is needed, as then every job is judged."""
    return SAMPLE_SHARE * min(1.0, allowance / cost_of_everything) if cost_of_everything else SAMPLE_SHARE


def draw(conversation: Conversation, chance: float, allowance: float = 0.0, cost: float = 0.0) -> None:
    """A conversation has one draw, which covers the steps that it has yet to take.

    When money is short, one that would use up much of the sample's part of the `allowance` has a lower chance.
    """
    if not conversation.chance:
        if chance < SAMPLE_SHARE and cost:
            chance *= min(1.0, allowance * SAMPLE_SHARE / FEWEST_DRAWN / cost)
        conversation.chance, conversation.drawn = chance, conversation.sample_hash < chance
