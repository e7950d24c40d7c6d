"""The judge through a real LiteLLM proxy, in front of the loopback models."""

import pytest

from otel_gate.judge import Judge, TooLong, Unavailable
from tests.integration.judge_servers import LITELLM_KEY, litellm
from tests.integration.judged import judged
from tests.judge.examples import QUESTIONS
from tests.judge.fakes import Failure, FakeApi, Pick, Thinks, prompt_of

STATE = {"rules": "Be kind.", "transcript": ["Hello."]}
ALIASES = {"quick": "openai/gpt-6-luna", "older": "openai/gpt-4.1-mini", "claude": "anthropic/claude-haiku-5-5"}


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    with FakeApi() as api:

        def served(alias, model, **more):
            base = api.url if model.startswith("anthropic") else f"{api.url}/v1"
            return {"model_name": alias, "litellm_params": {"model": model, "api_base": base, "api_key": "x"}, **more}

        models = [served(alias, model) for alias, model in ALIASES.items()]
        models.append(served("narrow", "openai/gpt-6-sol", model_info={"max_input_tokens": 3000}))
        with litellm(tmp_path_factory.mktemp("litellm"), models) as url:
            yield url, api


@pytest.fixture
def url(proxy):
    return proxy[0]


@pytest.fixture
def upstream(proxy):
    api = proxy[1]
    api.script, api.requests, api.decide = [], [], lambda _: Pick()
    return api


@pytest.mark.parametrize("alias", ALIASES)
def test_an_alias_answers_its_first_call_at_its_models_price(url, upstream, alias):
    with Judge(f"litellm:{alias}", url=url, key=LITELLM_KEY) as judge:
        reply = judge.ask(STATE, QUESTIONS)
        assert reply.cost < judge.max_cost(STATE, QUESTIONS)
    assert (reply.answers["team"].choice, len(upstream.requests)) == ("billing", 1)
    assert reply.cost == pytest.approx((300 * 0.4 + 6 * 1.6 if alias == "older" else 300 * 0.1 + 6 * 0.5) / 1e6)


@pytest.mark.parametrize("padding", [0, 6000], ids=["whole", "longer than the context"])
def test_the_worker_judges_a_conversation_with_no_price_given(url, upstream, tmp_path, padding):
    env = {"LITELLM_PROXY_API_BASE": url, "LITELLM_PROXY_API_KEY": LITELLM_KEY}
    jobs = judged(tmp_path, "--judge", "litellm:narrow", padding=padding, env=env)
    assert all(job["outcome"] == "pass" and job["result"]["cost"] > 0 for job in jobs)
    assert max(len(prompt_of(request.body)) for request in upstream.requests) / 4 < 3000


def test_the_tier_and_the_cache_mark_reach_openai(url, upstream):
    with Judge("litellm:quick", url=url, key=LITELLM_KEY) as judge:
        judge.ask(STATE, QUESTIONS)
    body = upstream.requests[0].body
    assert (body["service_tier"], body["prompt_cache_options"]) == ("default", {"mode": "explicit"})
    assert ["prompt_cache_breakpoint" in part for part in body["messages"][-1]["content"]] == [True, False]


def test_a_model_that_thinks_behind_the_proxy_answers(url, upstream):
    upstream.decide = lambda _: Thinks(1500)
    with Judge("litellm:quick", url=url, key=LITELLM_KEY) as judge:
        assert judge.ask(STATE, QUESTIONS).output_tokens == 1506


def test_the_models_refusal_of_a_long_prompt_comes_through(url, upstream):
    said = {"message": "This model's maximum context length is 8 tokens.", "code": "context_length_exceeded"}
    upstream.script = [Failure(400, {"error": said})]
    with Judge("litellm:quick", url=url, key=LITELLM_KEY) as judge, pytest.raises(TooLong):
        judge.ask(STATE, QUESTIONS)


@pytest.mark.parametrize(("alias", "key"), [("quick", "sk-wrong"), ("absent", LITELLM_KEY)])
def test_a_wrong_key_or_alias_is_an_outage(url, alias, key):
    with Judge(f"litellm:{alias}", url=url, key=key) as judge, pytest.raises(Unavailable):
        judge.ask(STATE, QUESTIONS)
