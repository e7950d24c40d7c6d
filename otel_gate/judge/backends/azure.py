"""Azure OpenAI: its v1 API, or a dated one where a version is given, with a key or an Entra identity."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import httpx2

from otel_gate.judge.backends import require
from otel_gate.judge.backends.compatible import OpenAIChat
from otel_gate.judge.backends.openai import OPENAI_MODELS
from otel_gate.judge.backends.parameters import Preferred
from otel_gate.judge.backends.remote import variable
from otel_gate.judge.errors import JudgeError, Refused

_SCOPE = "https://cognitiveservices.azure.com/.default"


class Azure(OpenAIChat):
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variable = "AZURE_OPENAI_API_KEY"
    needs_key = False
    has_own_sdk = False
    has_flex = True
    preferred: ClassVar[Preferred] = OPENAI_MODELS

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        if self.at_provider and not self._key and not variable("AZURE_OPENAI_AD_TOKEN"):
            require("azure", f"azure without {self.key_variable}")

    def api_address(self, given: httpx2.URL) -> httpx2.URL:
        """From the resource's endpoint, or from any longer URL that the portal shows."""
        root = given.path.partition("/openai")[0].rstrip("/")
        version = given.params.get("api-version") or variable("OPENAI_API_VERSION")
        if "/openai/v1" in given.path or not version[:4].isdecimal():
            return given.copy_with(path=f"{root}/openai/v1")
        return given.copy_with(path=f"{root}/openai/deployments/{self.model}").copy_set_param("api-version", version)

    async def credentials(self) -> dict[str, str]:
        if self._key or not self.at_provider:
            return {"api-key": self._key} if self._key else {}
        token = variable("AZURE_OPENAI_AD_TOKEN") or await asyncio.to_thread(lambda: self._identity())
        return {"authorization": f"Bearer {token}"}

    def refusal(self, status: int, body: Any, headers: Mapping[str, str]) -> JudgeError:
        error = super().refusal(status, body, headers)
        error.billed |= isinstance(error, Refused)  # Azure charges for a prompt that its filter blocks
        return error

    @cached_property
    def _identity(self) -> Callable[[], str]:
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider

        provider: Callable[[], str] = get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
        return provider
