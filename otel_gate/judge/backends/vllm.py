"""vLLM 0.12 or later, held to one label a question by a regular expression."""

from typing import Any

from otel_gate.judge.backends.compatible import OwnServer
from otel_gate.judge.emulation.prompts import Prompt


class Vllm(OwnServer):
    default_url = "http://127.0.0.1:8000"

    def body(self, prompt: Prompt, parameters: dict[str, Any]) -> dict[str, Any]:
        body = super().body(prompt, parameters) | {"chat_template_kwargs": {"enable_thinking": False}}
        if prompt.label_form:
            body["structured_outputs"] = {"regex": "".join(lead + pattern for lead, pattern in prompt.label_form)}
        return body
