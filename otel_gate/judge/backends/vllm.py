"""vLLM 0.12 or later, held to one label a question by a regular expression."""

from typing import Any

from otel_gate.judge.backends.compatible import Compatible
from otel_gate.judge.emulation.prompts import Prompt


class Vllm(Compatible):
    default_url = "http://127.0.0.1:8000"
    asks_labels = True

    def parameters(self, prompt: Prompt) -> dict[str, Any]:
        parameters = super().parameters(prompt) | {"chat_template_kwargs": {"enable_thinking": False}}
        if prompt.label_form:
            parameters["structured_outputs"] = {"regex": "".join(lead + pattern for lead, pattern in prompt.label_form)}
        return parameters
