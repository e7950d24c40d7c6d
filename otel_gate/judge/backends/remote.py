"""What the HTTP back ends share: where a key may go, and one SDK client an event loop."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Awaitable
from typing import Any, Generic, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec

from otel_gate.judge.backends.base import Backend
from otel_gate.judge.backends.failures import status_error
from otel_gate.judge.errors import FormatError, Unavailable
from otel_gate.model.errors import SettingsError

Client = TypeVar("Client")
Body = TypeVar("Body")

# The SDKs add keys, account ids and custom headers from the environment. Only these go to any other address.
_NEUTRAL_HEADERS = {
    "host",
    "accept",
    "accept-encoding",
    "content-type",
    "content-length",
    "user-agent",
    "anthropic-version",
}


class RemoteBackend(Backend, Generic[Client]):
    default_url: str | None = None
    url_variable: str | None = None
    key_variable: str | None = None
    sdk_adds_v1 = False
    has_own_sdk = True

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        self._at_provider = bool(self.key_variable) and not url
        if self._at_provider:
            url, key = _variable(self.url_variable), _variable(self.key_variable)
            if not key:
                raise SettingsError(f"judge: {name} needs {self.key_variable}")
        if key and not (key.isascii() and key.isprintable() and " " not in key):
            raise SettingsError(f"judge: {self._key_source} holds a space or a character that no key has")
        self._key = key
        self.url = self._base_url(url or self.default_url)
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Client, httpx2.AsyncClient]] = {}

    @abstractmethod
    def connect(self, key: str, http: httpx2.AsyncClient) -> Client:
        """An SDK client with its own retries off."""

    @property
    def client(self) -> Client:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for ended in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(ended, None)
            at_sdk_maker = self._at_provider and self.has_own_sdk
            http = httpx2.AsyncClient(
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
                event_hooks={"request": [] if at_sdk_maker else [self._keep_own_key_only]},
            )
            self._clients[loop] = self.connect(self._key or "none", http), http
        return self._clients[loop][0]

    async def prepare(self) -> None:
        _ = self.client

    async def aclose(self) -> None:
        if opened := self._clients.pop(asyncio.get_running_loop(), None):
            await opened[1].aclose()

    async def fetch(self, call: Awaitable[Any], kind: type[Body]) -> Body:
        """Await an SDK call for a raw response, and check its body against `kind`."""
        try:
            content = self.content_of(await call)
        except Exception as error:
            raise self._failure(error) from None
        try:
            return msgspec.json.decode(content, type=kind)
        except msgspec.ValidationError:
            raise FormatError("the reply does not follow the API's contract", billed=True) from None
        except (ValueError, RecursionError):
            raise Unavailable(f"{self._host} replied with something other than JSON", billed=True) from None

    def content_of(self, response: Any) -> bytes:
        content: bytes = response.http_response.content
        return content

    def rejection(self, error: Exception) -> tuple[int, Any, httpx2.Headers] | None:
        """The status, body and headers, if `error` stands for an HTTP response."""
        response = getattr(error, "response", None)
        return None if response is None else (response.status_code, getattr(error, "body", None), response.headers)

    def _failure(self, error: Exception) -> Exception:
        if rejection := self.rejection(error):
            return status_error(*rejection, key_source=self._key_source)
        if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return Unavailable(f"cannot connect to {self._host}", detail=str(error.__cause__))
        cause = type(error.__cause__ or error).__name__
        return Unavailable(f"the request to {self._host} broke off ({cause})", billed=True, retry_after=0.5)

    async def _keep_own_key_only(self, request: httpx2.Request) -> None:
        for header in set(request.headers) - _NEUTRAL_HEADERS:
            if not header.startswith("x-stainless-"):  # the SDKs' notes to themselves
                del request.headers[header]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    @property
    def _key_source(self) -> str:
        return str(self.key_variable) if self._at_provider else "judge_key"

    @property
    def _host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def _base_url(self, url: str | None) -> str:
        if not url:
            raise SettingsError(f"judge: {self.name} needs judge_url, the address of the server")
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise SettingsError("judge: the URL must look like http://HOST:PORT or https://HOST/PATH")
        if parsed.userinfo and not self._at_provider:
            raise SettingsError("judge: the URL holds credentials; set judge_key instead")
        path = parsed.path.rstrip("/")
        return str(parsed.copy_with(path=path.removesuffix("/v1") if self.sdk_adds_v1 else path or "/v1"))


def _variable(name: str | None) -> str:
    return os.environ.get(name or "", "").strip()
