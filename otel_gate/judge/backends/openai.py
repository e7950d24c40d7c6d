"""OpenAI's chat models, with reasoning off where the model allows it."""

import re
from typing import Any

from otel_gate.judge.backends.chat import THINKING_TOKENS
from otel_gate.judge.backends.compatible import Compatible
from otel_gate.judge.backends.openai_sdk import AtOpenAI
from otel_gate.judge.emulation.prompts import Prompt

_REASONS = re.compile(r"gpt-[5-9]|o[1-9]")
_CAN_STOP_REASONING = re.compile(r"(gpt-5\.[1-9](-mini|-nano|-luna|-terra|-sol)?|gpt-6-luna)(-[0-9-]+)?")


class OpenAI(AtOpenAI, Compatible):
    schema_is_free = False

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        self._sampling: dict[str, Any] = {"temperature": 0}
        # Log probabilities and a temperature are accepted only without reasoning.
        if _CAN_STOP_REASONING.fullmatch(self.model):
            self._sampling["reasoning_effort"] = "none"
            self.asks_labels = True
        elif _REASONS.match(self.model):
            self._sampling = {"reasoning_effort": "low"}
            self.thinking_tokens = THINKING_TOKENS
        else:
            self.asks_labels = self.model.startswith("gpt-4")

    def parameters(self, prompt: Prompt) -> dict[str, Any]:
        return {"max_completion_tokens": prompt.max_tokens + self.thinking_tokens, "store": False, **self._sampling}
