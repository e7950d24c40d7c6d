"""What the HTTP back ends share: where a key may go, and one SDK client an event loop."""

import asyncio
import os
from abc import abstractmethod
from collections.abc import Awaitable, Mapping
from typing import Any, Generic, TypeVar

import httpx2
import msgspec

from otel_gate.judge.backends.base import Backend
from otel_gate.judge.backends.failures import status_error
from otel_gate.judge.errors import FormatError, JudgeError, Unavailable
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
    "x-vertex-ai-llm-shared-request-type",
}


class RemoteBackend(Backend, Generic[Client]):
    default_url: str | None = None
    url_variable: str | None = None
    key_variable: str | None = None
    needs_key = True  # False where the server may be open, or takes a cloud identity
    sdk_adds_v1 = False
    has_own_sdk = True

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        self.at_provider = bool(self.url_variable) and not url
        if self.at_provider:
            url, key = variable(self.url_variable), variable(self.key_variable)
            if not key and self.key_variable and self.needs_key:
                raise SettingsError(f"judge: {name} needs {self.key_variable}")
        self._key = key or None
        if key and not (key.isascii() and key.isprintable() and " " not in key):
            raise SettingsError(f"judge: {self._key_source} holds a space or a character that no key has")
        self.address = url or self.own_url()
        api = self.api_address(self._parsed(self.address))
        self.url, self._query = str(api.copy_with(query=None)), dict(api.params)
        self._host = api.netloc.decode()
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Client, httpx2.AsyncClient]] = {}

    @abstractmethod
    def connect(self, key: str, http: httpx2.AsyncClient) -> Client:
        """An SDK client with its own retries off."""

    def client_options(self, http: httpx2.AsyncClient) -> dict[str, Any]:
        """What OpenAI's and Anthropic's clients take alike."""
        address = {"base_url": self.url, "default_query": self._query}
        return address | {"http_client": http, "timeout": http.timeout, "max_retries": 0}

    def own_url(self) -> str:
        if not self.default_url:
            raise SettingsError(f"judge: {self.name} needs {self.url_variable or 'judge_url'}, the server's address")
        return self.default_url

    def api_address(self, given: httpx2.URL) -> httpx2.URL:
        """What the SDK appends its paths to. People often paste the whole URL of a request."""
        path = given.path.rstrip("/").removesuffix("/chat/completions")
        return given.copy_with(path=path.removesuffix("/v1") if self.sdk_adds_v1 else path or "/v1")

    async def credentials(self) -> dict[str, str]:
        """The headers that sign a request in, wherever the SDK's own are not to be trusted."""
        if not self._key:
            return {}
        at_azure = {"api-key": self._key} if "api-version" in self._query else {}
        return at_azure or {"authorization": f"Bearer {self._key}"}

    @property
    def root(self) -> str:
        return self.url.rstrip("/").removesuffix("/v1")

    @property
    def client(self) -> Client:
        return self._connection()[0]

    @property
    def http(self) -> httpx2.AsyncClient:
        """For the paths that the SDK does not know."""
        return self._connection()[1]

    async def prepare(self) -> None:
        self._connection()

    async def aclose(self) -> None:
        if opened := self._clients.pop(asyncio.get_running_loop(), None):
            await opened[1].aclose()

    async def fetch(self, call: Awaitable[Any], kind: type[Body]) -> Body:
        """Await a call for a raw response, and check its body against `kind`."""
        return self.decoded(await self.response_to(call), kind)

    async def response_to(self, call: Awaitable[Any]) -> httpx2.Response:
        try:
            response = self.http_response(await call)
        except Exception as error:
            raise self._failure(error) from None
        if not response.is_success:
            raise self.refusal(response.status_code, response.text, response.headers)
        return response

    def decoded(self, response: httpx2.Response, kind: type[Body]) -> Body:
        try:
            return msgspec.json.decode(response.content, type=kind)
        except msgspec.ValidationError:
            raise FormatError("the reply does not follow the API's contract", billed=True) from None
        except (ValueError, RecursionError):
            message = f"{self._host} replied with something other than JSON"
            raise Unavailable(message, billed=True, status=response.status_code) from None

    def http_response(self, result: Any) -> httpx2.Response:
        response: httpx2.Response = getattr(result, "http_response", result)
        return response

    def rejection(self, error: Exception) -> tuple[int, Any, httpx2.Headers] | None:
        """The status, body and headers, if `error` stands for an HTTP response."""
        if not isinstance(response := getattr(error, "response", None), httpx2.Response):
            return None
        return response.status_code, getattr(error, "body", None), response.headers

    def refusal(self, status: int, body: Any, headers: Mapping[str, str]) -> JudgeError:
        return status_error(status, body, headers, self._key_source)

    def _connection(self) -> tuple[Client, httpx2.AsyncClient]:
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            for ended in [other for other in list(self._clients) if other.is_closed()]:
                self._clients.pop(ended, None)
            at_sdk_maker = self.at_provider and self.has_own_sdk
            http = httpx2.AsyncClient(
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
                event_hooks={"request": [] if at_sdk_maker else [self._keep_own_credentials_only]},
            )
            self._clients[loop] = self.connect(self._key or "none", http), http
        return self._clients[loop]

    def _failure(self, error: Exception) -> JudgeError:
        if rejection := self.rejection(error):
            return self.refusal(*rejection)
        cause = error if isinstance(error, httpx2.HTTPError | JudgeError) else error.__cause__ or error
        if isinstance(cause, JudgeError):
            return cause
        if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            return Unavailable(f"cannot connect to {self._host}", detail=str(cause))
        if isinstance(cause, httpx2.HTTPError) or type(error).__name__.endswith("APIConnectionError"):
            message = f"the request to {self._host} broke off ({type(cause).__name__})"
            return Unavailable(message, billed=True, retry_after=0.5)
        return self._unsent(error)

    def _unsent(self, error: Exception) -> Unavailable:
        message = f"the request could not be made ({type(error).__name__}); check {self._key_source}"
        return Unavailable(message, detail=str(error)[:1000])

    async def _keep_own_credentials_only(self, request: httpx2.Request) -> None:
        for header in set(request.headers) - _NEUTRAL_HEADERS:
            if not header.startswith("x-stainless-"):  # the SDKs' notes to themselves
                del request.headers[header]
        try:
            request.headers.update(await self.credentials())
        except Exception as error:
            raise self._unsent(error) from None

    @property
    def _key_source(self) -> str:
        if not self.at_provider:
            return "judge_key"
        if self._key:
            return str(self.key_variable)
        return f"your credentials, or set {self.key_variable}" if self.key_variable else "your credentials"

    def _parsed(self, url: str) -> httpx2.URL:
        try:
            parsed = httpx2.URL(url)
        except httpx2.InvalidURL:
            parsed = httpx2.URL()
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise SettingsError("judge: the URL must look like http://HOST:PORT or https://HOST/PATH")
        if parsed.userinfo and not self.at_provider:
            raise SettingsError("judge: the URL holds credentials; set judge_key instead")
        return parsed


def variable(name: str | None) -> str:
    return os.environ.get(name or "", "").strip()
