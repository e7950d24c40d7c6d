"""What a judge learns from its server: the parameters that it takes, whether it thinks, and its context size."""

import asyncio

import pytest

from otel_gate.judge import FormatError, InvalidRequest, TooLong, Unavailable
from otel_gate.settings import Price
from tests.judge.examples import GOOD_JSON, QUESTIONS, STATE
from tests.judge.fakes import EXPLANATION, Body, Failure, Pick, Thinks

SHARED = {"rules": "Be kind.", "transcript": ["Hello."]}
PRICES = {"small": Price(1, 4)}


def ask_once(judge):
    async def ask():
        async with judge:
            return await judge.ask_async(STATE, QUESTIONS, retry=False)

    return asyncio.run(ask())


def cap_of(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_default_model_is_answered_at_the_first_request_with_no_room_to_think(api, judge, name):
    judge(name).ask(SHARED, QUESTIONS)
    assert (api.rejected, len(api.requests)) == ([], 1)
    assert cap_of(api.requests[0]) < 100


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("openai", {"reasoning_effort": "none", "top_logprobs": 5, "service_tier": "default", "store": False}),
        ("openai:gpt-4.1-mini", {"reasoning_effort": None, "temperature": 0, "logprobs": True}),
        ("openai:gpt-6.3-astra", {"reasoning_effort": "low", "temperature": None, "logprobs": None}),
        ("azure:gpt-6.3-astra", {"reasoning_effort": "low", "temperature": None, "service_tier": "default"}),
        ("compatible:gpt-6.3-astra", {"max_tokens": None, "max_completion_tokens": 2144, "temperature": None}),
        ("gemini:gemini-3.8-flash", {"reasoning_effort": "low", "max_tokens": 2144}),
        ("anthropic:claude-opus-5-5", {"thinking": None, "max_tokens": 2144}),
    ],
)
def test_parameters_that_a_model_rejects_are_given_up_once_and_for_nothing(api, judge, name, expected):
    asked = judge(name, **({"url": api.url} if "compatible" in name else {}), price=1)
    assert asked.ask(SHARED, QUESTIONS).cost == 1
    rejected = len(api.rejected)
    assert (asked.ask(SHARED, QUESTIONS).retries, len(api.rejected)) == (0, rejected)
    assert {field: api.requests[-1].body.get(field) for field in expected} == expected


def test_one_paid_request_is_enough_to_learn_them_and_stays_within_its_share_of_max_cost(api, judge):
    asked = judge("openai:gpt-6.3-astra")
    most = asked.max_cost(STATE, QUESTIONS) / 3
    api.script = [Thinks(2000)]
    assert most / 2 < ask_once(asked).cost <= most


def test_calls_side_by_side_do_not_give_up_more_than_was_rejected(api, judge):
    async def eight(asked):
        async with asked:
            await asyncio.gather(*(asked.ask_async(STATE, QUESTIONS) for _ in range(8)))

    asyncio.run(eight(judge("openai:gpt-6.3-astra")))
    assert [request.body["reasoning_effort"] for request in api.requests] == ["low"] * 8


def test_words_quoted_from_the_state_give_up_nothing(api, judge):
    api.script = [Failure(400, {"error": {"message": 'cannot read <data>{"temperature": 20}'}})]
    with pytest.raises(InvalidRequest):
        judge("openai").ask(STATE, QUESTIONS)


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("openai", "prompt_cache_breakpoint"),
        ("anthropic", "cache_control"),
        ("openrouter:anthropic/claude-haiku-5.5", "cache_control"),
    ],
)
def test_only_the_shared_part_of_a_state_is_marked_for_the_cache(api, judge, name, mark):
    for state in (SHARED, STATE):
        judge(name).ask(state, QUESTIONS)
    shared, rest = api.requests[0].body["messages"][-1]["content"]
    assert (shared["text"], mark in shared, mark in rest) == ('<data>{"rules":"Be kind."', True, False)
    assert mark not in api.requests[1].text
    assert name != "openai" or api.requests[1].body["prompt_cache_options"] == {"mode": "explicit"}


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("tokens", [500, 3000])
@pytest.mark.parametrize("name", ["compatible:small", "nvidia:small"])
def test_a_thinking_model_answers_its_first_call_within_max_cost(api, judge, name, tokens, inline):
    api.decide = lambda _: Thinks(tokens, inline)
    asked = judge(name, prices=PRICES)
    most = asked.max_cost(STATE, QUESTIONS)
    reply = asked.ask(STATE, QUESTIONS)
    assert (reply.answers["urgent"].probability, reply.retries) == (0.9, tokens > 2048)
    assert reply.cost <= most
    assert asked.ask(STATE, QUESTIONS).retries == 0
    assert asked.explain(STATE, "Why?").text == EXPLANATION


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("own_api", [False, True])
def test_an_ollama_model_that_ignores_the_switch_gets_room_to_think(api, judge, inline, own_api):
    api.pages = {"/api/show": {}, "/api/generate": {}, "/api/ps": {}} if own_api else {}
    api.decide = lambda _: Thinks(500, inline)
    asked = judge("ollama:small", price=0)
    assert [asked.ask(STATE, QUESTIONS).retries for _ in range(2)] == [1, 0]
    assert (api.requests[0].path == "/api/chat") == own_api


def test_labels_are_read_past_a_think_block(api, judge):
    api.script = [Thinks(2, inline=True)]
    assert judge("vllm:small").ask(STATE, QUESTIONS).answers["urgent"].probability == 0.9
    assert len(api.requests) == 1


def test_a_model_that_obeys_the_switch_loses_its_room(api, judge):
    asked = judge("openai:gpt-6.1-sol")
    before = asked.max_cost(STATE, QUESTIONS)
    asked.ask(STATE, QUESTIONS)
    assert asked.max_cost(STATE, QUESTIONS) < before / 3


def test_room_that_was_not_reserved_waits_for_the_next_call(api, judge):
    api.decide = lambda _: Thinks(3000)
    asked = judge("nvidia:small", prices=PRICES)
    before = asked.max_cost(STATE, QUESTIONS)
    with pytest.raises(Unavailable, match="used all of its 2144 output tokens") as raised:
        ask_once(asked)
    assert 0 < raised.value.cost <= before / 3 and raised.value.turned_away
    assert asked.max_cost(STATE, QUESTIONS) > before * 1.5
    assert ask_once(asked).answers


def test_room_to_think_has_an_end(api, judge):
    api.decide = lambda _: Thinks(10**6)
    asked = judge("nvidia:small", prices=PRICES)
    with pytest.raises(Unavailable):
        asked.ask(STATE, QUESTIONS)
    with pytest.raises(FormatError, match="output tokens"):
        asked.ask(STATE, QUESTIONS)
    assert [cap_of(request) - 96 for request in api.requests] == [2048, 4096, 8192, 16384]


def test_openais_400_for_a_reached_output_limit_is_billed_and_gives_more_room(api, judge):
    said = "Could not finish the message because max_tokens or model output limit was reached."
    api.script = [Failure(400, {"error": {"message": said}}), Pick()]
    asked = judge("openai:gpt-6.3-astra")
    one_request = asked.max_cost(STATE, QUESTIONS) / 3
    assert asked.ask(STATE, QUESTIONS).cost > 0.9 * one_request
    assert [cap_of(request) for request in api.requests] == [2144, 4192]


def having_read(tokens):
    usage = {"prompt_tokens": tokens, "completion_tokens": 9}
    return Body({"choices": [{"message": {"content": GOOD_JSON}}], "usage": usage})


@pytest.mark.parametrize(("words", "read"), [(4200, 4096), (3000, 4095), (9000, 3000)])
def test_an_answer_to_a_prompt_that_the_server_cut_is_an_error(api, judge, words, read):
    api.decide = lambda _: having_read(read)
    asked = judge("compatible:small", prices=PRICES)
    with pytest.raises(TooLong, match=f"read only {read} tokens") as raised:
        asked.ask("word " * words, QUESTIONS)
    assert raised.value.cost > 0
    assert read / 2 < asked.context_tokens < read


def test_a_prompt_that_happens_to_have_a_round_count_is_answered_by_the_re_ask(api, judge):
    api.script = [having_read(4096), having_read(4109)]
    asked = judge("compatible:small")
    assert (asked.ask("word " * 4000, QUESTIONS).retries, asked.context_tokens) == (1, None)


def test_a_round_count_is_no_cut_once_the_server_has_read_more(api, judge):
    api.script = [having_read(5000), having_read(4096)]
    asked = judge("compatible:small")
    assert all(asked.ask("word " * 4000, QUESTIONS).answers for _ in range(2))


@pytest.mark.parametrize("listed", [{"max_model_len": 9000}, {"meta": {"n_ctx": 9000}}])
def test_a_server_tells_its_context_size_and_the_user_overrules_it(api, judge, listed):
    api.models = [{"id": "small", **listed}]
    told, overruled = judge("vllm:small"), judge("vllm:small", context=5000)
    for asked in (told, overruled):
        asked.ask(STATE, QUESTIONS)
    assert (told.context_tokens, overruled.context_tokens) == (9000, 5000)
