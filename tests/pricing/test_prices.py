"""Whose price a call gets, and what its bill has besides text tokens."""

import json

import pytest

from otel_gate.dialects import read_step
from otel_gate.model.usage import Usage
from otel_gate.pricing.prices import Prices
from otel_gate.settings import Price
from tests.spans import chat, span

NOVEMBER_2026 = 1_794_000_000
TOKENS = Usage(1000, 100)


def bill(model, attributes=None, provider="", table=None, tokens=(1000, 100), parts=("x",)):
    attributes = chat(*parts, model=model, tokens=tokens) | {"gen_ai.provider.name": provider} | (attributes or {})
    return Prices(table or {}).bill(read_step(span(0, attributes, start=NOVEMBER_2026 * 10**9)))


def responded(model, **response):
    attributes = {"openinference.span.kind": "LLM", "output.value": json.dumps({"model": model} | response)}
    return Prices({}).bill(read_step(span(0, attributes, start=NOVEMBER_2026 * 10**9)))


def usage(**counts):
    return {f"gen_ai.usage.{name.replace('__', '.')}": count for name, count in counts.items()}


@pytest.mark.parametrize(
    ("model", "provider", "same_as"),
    [
        ("projects/p/locations/us/publishers/google/models/gemini-2.5-flash", "", ("gemini-2.5-flash", "google")),
        ("publishers/google/models/gemini-2.5-flash", "vertex_ai", ("gemini-2.5-flash", "google")),
        ("claude-sonnet-4-5@20250929", "gcp.vertex_ai", ("claude-sonnet-4-5", "google")),
        ("us.amazon.nova-pro-v1:0", "", ("amazon.nova-pro-v1:0", "aws")),
        ("meta.llama3-1-8b-instruct-v1:0", "langchain", ("meta.llama3-1-8b-instruct-v1:0", "aws")),
        ("bedrock/converse/us.amazon.nova-pro-v1:0", "litellm", ("amazon.nova-pro-v1:0", "aws")),
        ("us.amazon.nova-pro-v1:0", "amazon-bedrock", ("amazon.nova-pro-v1:0", "aws")),
        ("openai/gpt-4o", "gateway", ("gpt-4o", "openai")),
        ("anthropic/claude-sonnet-4.5", "gateway", ("claude-sonnet-4-5", "anthropic")),
        ("xai/grok-4", "gateway", ("grok-4", "x-ai")),
        ("openrouter/openai/gpt-4o", "litellm", ("openai/gpt-4o", "openrouter")),
        ("openrouter:openai/gpt-4o", "", ("openai/gpt-4o", "openrouter")),
        ("gemini/gemini-2.5-flash", "", ("gemini-2.5-flash", "google")),
        ("azure:gpt-4o", "", ("gpt-4o", "azure")),
        ("gpt-4o", "api.openai.com", ("gpt-4o", "openai")),
        ("text-embedding-3-small", "", ("text-embedding-3-small", "openai")),
    ],
)
def test_a_model_is_found_however_its_id_is_written(model, provider, same_as):
    assert Prices({}).cost(TOKENS, model, provider) == Prices({}).cost(TOKENS, *same_as) > 0


@pytest.mark.parametrize(
    ("model", "address"),
    [
        ("gpt-oss:20b", {}),
        ("deepseek-r1:latest", {}),
        ("ollama/deepseek-r1", {}),
        ("deepseek-r1", {"server.address": "localhost", "server.port": 8000}),
        ("gpt-4o", {"server.address": "localhost", "server.port": 11434}),
    ],
)
def test_a_local_model_behind_the_openai_client_is_unpriced(model, address):
    assert bill(model, address, "openai") == (None, False)


def test_the_address_says_whose_price_applies_behind_the_openai_client():
    at_groq = bill("openai/gpt-oss-120b", {"server.address": "api.groq.com", "server.port": 443}, "openai")
    assert at_groq.usd == bill("openai/gpt-oss-120b", provider="groq").usd > 0
    assert bill("gpt-4o", {"server.address": "llm-proxy.internal"}, "openai").usd == pytest.approx(0.0035)
    assert bill("deepseek/deepseek-chat-v3.1:free", provider="openai") == (0, True)


@pytest.mark.parametrize("key", ["gpt-4o", "GPT-4o-2024-08-06", "openai:gpt-4o"])
def test_the_users_rate_beats_the_list_price_and_an_instrumentations_estimate(key):
    table = {key: Price(1, 2)}
    assert bill("gpt-4o-2024-08-06", {"operation.cost": 9}, "openai", table).usd == pytest.approx(0.0012)
    assert bill("gpt-4o-2024-08-06", {"gate.cost": 9}, "openai", table).usd == 9
    assert bill("gpt-4o-mini", provider="openai", table=table).usd == pytest.approx(0.00021)


@pytest.mark.parametrize(
    ("model", "counts", "output"),
    [
        ("gemini-2.5-flash", usage(total_tokens=6100), 5100),
        ("gemini-2.5-flash", usage(reasoning__output_tokens=5000), 5100),
        ("gemini-2.5-flash", usage(reasoning__output_tokens=60, total_tokens=1160), 160),
        ("gemini-2.5-flash", usage(reasoning__output_tokens=60, total_tokens=1100), 100),
        ("claude-sonnet-4-5", usage(total_tokens=6100), 100),  # there, the rest is the cache
    ],
)
def test_thinking_is_billed_as_output_once(model, counts, output):
    assert bill(model, counts).usd == bill(model, tokens=(1000, output)).usd


def test_image_audio_and_long_context_tokens_have_their_own_rates():
    assert bill("gemini-3-pro-image-preview", usage(image__output_tokens=100)).usd == pytest.approx(0.002 + 0.012)
    audio = (600 * 0.3 + 400 * 1 + 100 * 2.5) / 1e6
    assert bill("gemini-2.5-flash", usage(audio__input_tokens=400)).usd == pytest.approx(audio)
    details = [{"modality": "AUDIO", "token_count": 400}, {"modality": "TEXT", "token_count": 600}]
    counts = {"prompt_token_count": 1000, "candidates_token_count": 100, "prompt_tokens_details": details}
    assert responded("gemini-2.5-flash", usage_metadata=counts).usd == pytest.approx(audio)
    assert bill("gemini-2.5-pro", tokens=(300_000, 0)).usd == pytest.approx(0.3 * 2.5)


def test_a_service_tier_has_its_own_rates():
    assert bill("gpt-5", {"openai.response.service_tier": "flex"}).usd == pytest.approx(bill("gpt-5").usd / 2)


def test_a_providers_own_searches_are_billed():
    counts = {"input_tokens": 1000, "output_tokens": 100}
    fee = {"server_tool_use": {"web_search_requests": 2}}
    assert responded("claude-sonnet-4-5", usage=counts | fee).usd == pytest.approx(0.0045 + 0.02)
    searches = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    assert responded("gpt-4o", usage=counts, object="response", output=searches).usd == pytest.approx(0.0035 + 0.01)
    grounded = [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]
    assert responded("gemini-2.5-flash", usage=counts, candidates=grounded).usd == pytest.approx(0.00055 + 0.035)
    part = {"type": "server_tool_call", "name": "web_search"}
    assert bill("gpt-4o", parts=(part, "x"), table={"gpt-4o": Price(1, 2)}).usd == pytest.approx(0.0012 + 0.01)


def test_a_charge_with_no_price_leaves_the_bill_incomplete():
    assert bill("deepseek-chat", usage(web_search_requests=1)) == (pytest.approx(bill("deepseek-chat").usd), False)
    assert bill("gemini-3-pro-image-preview", usage(image__output_tokens=999)).whole is False  # more than the output
    assert bill("gpt-4o", {"openai.response.service_tier": "scale"}).whole is False
    assert bill("whisper-1") == (None, False)
