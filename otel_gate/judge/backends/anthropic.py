"""Anthropic's models, asked for JSON under a schema. The API has no temperature and no log probabilities."""

import re
from typing import Any

import httpx2
from anthropic import AsyncAnthropic
from msgspec import Struct

from otel_gate.judge.backends.chat import THINKING_TOKENS, ChatBackend, Completion
from otel_gate.judge.backends.claude_usage import ClaudeUsage
from otel_gate.judge.backends.remote import RemoteBackend
from otel_gate.judge.emulation.prompts import Prompt

# The other models answer "thinking: disabled" with a 400.
_CAN_STOP_THINKING = re.compile(r"haiku|claude-(opus|sonnet)-4|claude-3")


class _Block(Struct):
    type: str
    text: str = ""


class _Reply(Struct):
    model: str
    content: list[_Block]
    usage: ClaudeUsage
    stop_reason: str | None = None


class Anthropic(RemoteBackend[AsyncAnthropic], ChatBackend):
    default_model = "claude-haiku-5-5"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    key_variable = "ANTHROPIC_API_KEY"
    sdk_adds_v1 = True

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        self.thinking_tokens = 0 if _CAN_STOP_THINKING.search(self.model) else THINKING_TOKENS

    def connect(self, key: str, http: httpx2.AsyncClient) -> AsyncAnthropic:
        return AsyncAnthropic(
            api_key=key, base_url=self.url, http_client=http, timeout=http.timeout, max_retries=0, open_telemetry=False
        )

    async def complete(self, prompt: Prompt) -> Completion:
        output: dict[str, Any] = {"effort": "low"} if self.thinking_tokens else {}
        if prompt.schema:
            output["format"] = {"type": "json_schema", "schema": prompt.schema}
        parameters: dict[str, Any] = {"output_config": output} if output else {}
        if not self.thinking_tokens:
            parameters["thinking"] = {"type": "disabled"}
        call = self.client.messages.with_raw_response.create(
            model=self.model,
            system=prompt.system,
            messages=[{"role": "user", "content": prompt.user}],
            max_tokens=prompt.max_tokens + self.thinking_tokens,
            **parameters,
        )
        reply = await self.fetch(call, _Reply)
        text = "".join(block.text for block in reply.content if block.type == "text")
        return Completion(text, reply.model, reply.usage.total(), refused=reply.stop_reason == "refusal")
