"""Which of genai-prices' entries a call was billed under, given the names and the address on its span."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# Spans give these as the provider, but they name a framework, a protocol or a gateway that passes list prices on.
# Any other provider that genai-prices does not know, such as a local server, has an unknown price.
_NOT_A_HOST = frozenset(
    {"", "openai", "litellm", "litellm_proxy", "strands-agents", "langchain", "langgraph", "crewai", "autogen"}
    | {"gcp.vertex.agent", "microsoft.agent_framework", "gateway", "vercel", "vercel_ai_gateway", "spring_ai"}
)
# How other names for a provider start, where genai-prices would not match them or would match the wrong one.
_PROVIDER_IDS = {
    "az": "azure",
    "gcp": "google",
    "vertex": "google",
    "google": "google",
    "anthropic_vertex": "google",
    "anthropic_bedrock": "aws",
    "aws": "aws",
    "x_ai": "x-ai",
    "together": "together",
    "fireworks": "fireworks",
}
_LOCAL_PORTS = (":11434", ":1234")  # Ollama, LM Studio
# Only their makers and the big clouds serve these, so any other address is a proxy in front of one of those.
_CLOSED = re.compile(r"(^|[/.:])(gpt-(?!oss)|o\d|chatgpt|text-embedding-|claude|gemini|grok)").search
_RESOURCE_PATH = re.compile(r"(projects/[^/]+/locations/[^/]+/)?(publishers/[^/]+/)?models/").match
_BEDROCK_ID = re.compile(r"arn:aws[^:]*:bedrock:|([a-z-]+\.)?[a-z]+(21)?\.[a-z][^/]+$").match
_OLLAMA_TAG = re.compile(r":(latest|cloud|e?[\d.]+(x\d+)?[bm]\b|q\d|instruct)").search


class PublishedModel(NamedTuple):
    provider: "Provider"
    model: "ModelInfo"


@lru_cache(maxsize=1024)
def find(model: str, provider: str, host: str) -> PublishedModel | None:
    """All three are in lower case."""
    from genai_prices.data_snapshot import find_provider_by_id, get_snapshot  # half a second, so not at start-up

    providers = get_snapshot().providers
    if provider.endswith((".com", ".ai")):  # LiveKit names the provider by its address
        provider, host = "", provider
    if (_OLLAMA_TAG(model) and not model.startswith("ft:")) or host.partition("/v1")[0].rstrip("/").endswith(
        _LOCAL_PORTS
    ):
        return None
    provider = _provider_id(provider)
    if provider in _NOT_A_HOST and host not in ("", "unknown"):
        url = host if "://" in host else f"https://{host.removesuffix(':443')}"
        called = next((each.id for each in providers if re.match(each.api_pattern, url)), None)
        if called is None and provider == "openai" and not _CLOSED(model):
            return None
        provider = called or provider
    for name, seller in _candidates(model, provider):
        makers = (each.id for each in providers if each.model_match and each.model_match.is_match(name))
        found = find_provider_by_id(providers, seller or next(makers, "openai"))  # its embeddings match no pattern
        if found and (info := found.find_model(name, all_providers=providers)):
            return PublishedModel(found, info)
    return None


def _provider_id(name: str) -> str:
    if name in _NOT_A_HOST:
        return name
    family = name.partition(".")[0]  # "openai.chat"
    return next((known for start, known in _PROVIDER_IDS.items() if name.startswith(start)), family)


def _candidates(model: str, provider: str) -> Iterator[tuple[str, str]]:
    """Names and sellers to try, the likeliest first. With no seller, it is the model's maker."""
    if path := _RESOURCE_PATH(model):
        model, provider = model[path.end() :], "google" if provider in _NOT_A_HOST else provider
    if _BEDROCK_ID(model) and provider in (*_NOT_A_HOST, "anthropic"):
        provider = "aws"
    prefix, rest = (*re.split("[:/]", model, maxsplit=1), "")[:2]
    if provider not in _NOT_A_HOST:
        yield model, provider
        while "/" in model:  # LiteLLM's "bedrock/converse/..."
            model = model.partition("/")[2]
            yield model, provider
        if provider == "google" and "@" in model:  # Vertex AI's "claude-sonnet-4-5@20250929"
            yield model.replace("@", "-"), provider
    elif rest and prefix != "ft":
        yield from _candidates(rest, _provider_id(prefix))
        if "/" in model and _CLOSED(rest) and not prefix.startswith(("ollama", "hosted_vllm")):
            yield model, "openrouter"  # whose spelling, "anthropic/claude-sonnet-4.5", other gateways share
    else:
        yield model, ""
