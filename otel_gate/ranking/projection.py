"""What it would cost to judge a step."""

from otel_gate.model.errors import SettingsError
from otel_gate.model.step import Step
from otel_gate.model.usage import Usage
from otel_gate.pricing.prices import Prices
from otel_gate.settings import Settings

CHARACTERS_PER_TOKEN = 4
ANSWER_TOKENS = 26  # the most that an emulated judge writes for three questions


class Projection:
    def __init__(self, settings: Settings, prices: Prices) -> None:
        self._price, self._model, self._prices = settings.judge_price, settings.judge_model, prices
        self.needs_evidence = self._price is None
        if self.needs_evidence and self._model and prices.cost(Usage(), self._model) is None:
            raise SettingsError(
                f"judge_model: no price is known for {self._model}; set judge_price or add it to prices"
            )

    @property
    def assumption(self) -> str:
        if self._price is not None:
            return f"${self._price:g} a judge call (judge_price)"
        model = f"{self._model} (judge_model)" if self._model else "the model that the run itself used"
        return f"each job's evidence, priced at {model}"

    def judge_of(self, agent: Step | None) -> str:
        return self._model or (agent.model if agent else "") or "unknown"

    def cost(self, characters: int, agent: Step | None) -> float | None:
        """`agent` is the run's latest model call, whose model is the judge unless the user named one."""
        if self._price is not None:
            return self._price
        usage = Usage(-(-characters // CHARACTERS_PER_TOKEN), ANSWER_TOKENS)
        at = agent.span.start / 1e9 if agent else 0
        if self._model:
            return self._prices.cost(usage, self._model, at=at)
        return self._prices.cost(usage, agent.model, agent.provider, at) if agent else None
