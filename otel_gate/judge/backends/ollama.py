"""Ollama, which gives log probabilities but takes no grammar."""

from typing import Any

from otel_gate.judge.backends.compatible import Compatible
from otel_gate.judge.emulation.prompts import Prompt


class Ollama(Compatible):
    default_url = "http://127.0.0.1:11434"
    asks_labels = True

    def parameters(self, prompt: Prompt) -> dict[str, Any]:
        return super().parameters(prompt) | {"reasoning_effort": "none"}
