"""What judging would cost: with the gate, step by step, and once for each whole conversation."""

from collections.abc import Collection
from pathlib import Path

from otel_gate.conversations.open import Agent, OpenConversation
from otel_gate.conversations.threads import threads_of
from otel_gate.evidence.plan import CAP, plans, tokens_up_to, whole_tokens
from otel_gate.model.errors import SettingsError
from otel_gate.model.usage import Usage
from otel_gate.pricing.prices import Prices
from otel_gate.pricing.tokens import count_tokens
from otel_gate.settings import Settings

# The default rubric's tokens for a call, and for each marked step. A chat model is given the options only once,
# but it has to be told the format, and it writes its answers. A test compares these with real requests.
_DECIDING = Usage(105), Usage(53)
_CHATTING = Usage(140, 8), Usage(15, 6)


class Projection:
    def __init__(self, settings: Settings, prices: Prices, *, one_by_one: bool = False) -> None:
        """`one_by_one` is for an evaluator that is handed single spans."""
        self.flat_price, self._model = settings.judge_price, settings.judge_model
        self._prices, self._one_by_one = prices, one_by_one
        if self.flat_price is None and self._model and prices.cost(Usage(), self._model) is None:
            raise SettingsError(
                f"judge_model: no price is known for {self._model}; set judge_price or add it to prices"
            )
        self._own_questions = _tokens_of_questions(settings.questions) if settings.questions else 0

    @property
    def assumption(self) -> str:
        if self.flat_price is not None:
            return f"${self.flat_price:g} a judge call, one for each step (judge_price)"
        model = f"{self._model} (judge_model)" if self._model else "the model that the run itself used"
        return f"one call for each conversation, priced at {model}"

    def judge_of(self, agent: Agent) -> str:
        return self._model or agent.model or "unknown"

    def quote(self, opened: OpenConversation) -> dict[str, float] | None:
        """USD on each basis, or None when the judge's price is unknown."""
        threads, agent = threads_of(opened.conversation), opened.agent
        if self._price(Usage(), agent) is None:
            return None
        jobs = {step.id for step in opened.conversation.steps if step.verdict == "UNCERTAIN"}
        lines = [line for thread in threads for line in thread]
        reach = {step: tokens for thread in threads for step, tokens in tokens_up_to(thread).items()}
        alone = {line.step: min(reach[line.step], CAP) for line in lines if line.step and line.digest}
        return {
            "projected": self.cost_of_jobs(opened, jobs),
            "ungated": self._calls([(tokens, 1) for tokens in alone.values()], agent),
            "per_conversation": self._calls([(whole_tokens(lines), 1)] if alone else [], agent),
        }

    def cost_of_jobs(self, opened: OpenConversation, jobs: Collection[str]) -> float:
        if self.flat_price is not None:
            return self.flat_price * len(jobs)
        threads = threads_of(opened.conversation)
        calls = plans(threads, jobs, most=1) if self._one_by_one else plans(threads, jobs)
        return self._calls([(plan.tokens, len(plan.steps)) for plan in calls], opened.agent)

    def _calls(self, calls: list[tuple[int, int]], agent: Agent) -> float:
        """Each call is its evidence's tokens, and how many steps it marks."""
        only_decides = self._price(Usage(0, 1000), agent) == self._price(
            Usage(), agent
        )  # such a model's output is free
        call, step = _DECIDING if only_decides else _CHATTING
        per_step = self._own_questions or step.input
        usages = (Usage(tokens + call.input + n * per_step, call.output + n * step.output) for tokens, n in calls)
        return sum(self._price(usage, agent) or 0.0 for usage in usages)

    def _price(self, usage: Usage, agent: Agent) -> float | None:
        if self._model:
            return self._prices.cost(usage, self._model, at=agent.at)
        return self._prices.cost(usage, agent.model, agent.provider, agent.at) if agent.model else None


def _tokens_of_questions(path: str) -> int:
    try:
        return count_tokens(" ".join(Path(path).read_text(encoding="utf-8-sig").split()))
    except (OSError, ValueError):
        return 0  # the file may be on the worker's machine alone, and the worker says what is wrong with it
