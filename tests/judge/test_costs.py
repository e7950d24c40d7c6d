"""Each way in which a host reports its bill, and which price wins."""

import pytest

from otel_gate.judge import Judge, Unavailable
from otel_gate.settings import Price, Settings
from tests.judge.examples import GOOD_JSON, QUESTIONS, STATE
from tests.judge.fakes import Body, Failure

DOLLAR_A_TOKEN_OUT = {"small": Price(0, 1e6)}


def used(**usage):
    return Body({"choices": [{"message": {"content": GOOD_JSON}}], "usage": {"prompt_tokens": 300, **usage}})


def reasoning(tokens):
    return {"completion_tokens_details": {"reasoning_tokens": tokens}}


@pytest.mark.parametrize(
    "usage",
    [
        pytest.param({"completion_tokens": 510, "total_tokens": 810, **reasoning(500)}, id="within, as OpenAI"),
        pytest.param({"completion_tokens": 10, "total_tokens": 810, **reasoning(500)}, id="beside, as xAI"),
        pytest.param({"completion_tokens": 10, **reasoning(500)}, id="beside, with no total"),
        pytest.param({"completion_tokens": 10, "total_tokens": 810}, id="in the total alone, as Gemini"),
    ],
)
def test_reasoning_is_counted_once_however_it_is_reported(api, judge, usage):
    api.script = [used(**usage)]
    reply = judge("compatible:small", prices=DOLLAR_A_TOKEN_OUT).ask(STATE, QUESTIONS)
    assert (reply.output_tokens, reply.cost) == (510, 510)


def test_a_request_that_passes_its_cap_raises_max_cost_from_then_on(api, judge):
    api.script = [used(completion_tokens=10, **reasoning(9000))]
    asked = judge("compatible:small", prices=DOLLAR_A_TOKEN_OUT)
    before, terms = asked.max_cost(STATE, QUESTIONS), asked.terms
    assert asked.ask(STATE, QUESTIONS).cost == 9010 > before
    asked.ask(STATE, QUESTIONS)
    assert (asked.max_cost(STATE, QUESTIONS), asked.terms != terms) == (3 * 9010, True)


@pytest.mark.parametrize(
    "stated", [{"cost": 40}, {"cost": 2, "is_byok": True, "cost_details": {"upstream_inference_cost": 38}}]
)
def test_what_openrouter_says_it_charged_is_booked_and_reserved_for(api, judge, stated):
    api.script = [used(completion_tokens=10, **reasoning(1), **stated)]
    asked = judge("openrouter:small", prices=DOLLAR_A_TOKEN_OUT)
    before = asked.max_cost(STATE, QUESTIONS)
    assert asked.ask(STATE, QUESTIONS).cost == 40
    assert asked.max_cost(STATE, QUESTIONS) == 4 * before


def test_an_error_inside_openrouters_200_is_that_error(api, judge):
    api.script = [Body({"error": {"code": 402, "message": "Insufficient credits"}})]
    with pytest.raises(Unavailable, match="out of credit") as raised:
        judge("openrouter:openai/gpt-6-luna").ask(STATE, QUESTIONS)
    assert raised.value.cost == 0


@pytest.mark.parametrize(("status", "cost"), [(500, 1), (502, 1), (503, 1), (504, 2)])
def test_of_server_errors_only_a_gateways_timeout_is_booked(api, judge, status, cost):
    api.script = [Failure(status, headers={"Retry-After": "0"})]
    assert judge("anthropic", price=1).ask(STATE, QUESTIONS).cost == cost


def test_judge_price_wins_for_the_judge_but_does_not_make_a_second_one_free(api, caplog):
    settings = Settings(judge="openai", judge_price=0)
    costs = []
    for name in (None, "anthropic", "nvidia:small"):
        with Judge.from_settings(settings, name) as asked:
            costs.append(asked.ask(STATE, QUESTIONS).cost)
    assert costs == [0, pytest.approx(33e-6), 0]
    assert caplog.text.count("judge_price books $0 for a request to openai:") == 1


def test_a_known_host_behind_compatible_is_priced_by_its_address():
    def most(url):
        return Judge("compatible:gemini-3.8-flash", url=url).max_cost(STATE, QUESTIONS)  # which sends nothing

    assert most("https://generativelanguage.googleapis.com/v1beta/openai/") > 0
    assert most("http://127.0.0.1:1") is None
