"""The flex tier: which hosts are asked for it, what is booked, and when it is left alone."""

import pytest

from otel_gate.judge import TooLong, Unavailable, flex, flex_tier
from tests.judge.conftest import HOSTED, SELF_HOSTED
from tests.judge.examples import QUESTIONS, STATE
from tests.judge.fakes import Disconnect, Failure, Pick, chat_reply
from tests.judge.flex_host import BUSY, FlexHost, tiers

WITH_FLEX = ["openai", "azure:gpt-6-luna", "gemini:gemini-3.8-flash", "openrouter:openai/gpt-6-luna"]
WITHOUT_FLEX = [name for name in HOSTED + SELF_HOSTED if name not in WITH_FLEX]
WITHOUT_FLEX += ["openrouter:anthropic/claude-haiku-5-5", "openrouter:openai/gpt-6-luna:nitro"]


def ask(judge):
    with flex_tier():
        return judge.ask(STATE, QUESTIONS)


def rejected(message):
    return Failure(400, {"error": {"message": message}})


@pytest.mark.parametrize("name", WITH_FLEX)
def test_flex_is_used_only_when_asked_for_and_the_tier_that_served_is_booked(api, judge, name):
    api.decide, asked = FlexHost("flex", "default", BUSY), judge(name)
    standard = asked.ask(STATE, QUESTIONS).cost
    assert [ask(asked).cost / standard for _ in range(4)] == pytest.approx([0.5, 1, 1, 0.5])
    assert tiers(api) == ["standard", "flex", "flex", "flex", "standard", "flex"]


@pytest.mark.parametrize("name", WITHOUT_FLEX)
def test_any_other_server_gets_the_same_request_as_ever(api, judge, name):
    judge(name).ask(STATE, QUESTIONS)
    ask(judge(name))
    first, second = api.requests
    assert first.body == second.body


@pytest.mark.parametrize(
    "failure",
    [
        rejected("Invalid service_tier argument"),
        rejected("Flex is not supported for thinking models."),
        rejected("Bad request"),
        Failure(404),
        Failure(408),
        Failure(504, headers={"Retry-After": "0"}),
        Disconnect(),
    ],
)
def test_a_rejection_or_a_timeout_means_the_standard_tier_for_an_hour(api, judge, failure):
    api.decide, asked = FlexHost(failure), judge("openai")
    ask(asked), ask(asked)
    asked._flex_pause._until -= flex.PAUSE_SECONDS
    ask(asked)
    assert tiers(api) == ["flex", "standard", "standard", "flex"]
    assert api.requests[1].body == api.requests[0].body | {"service_tier": "default"}


def test_a_host_that_does_not_name_the_tier_is_booked_in_full_and_not_waited_for_again(api, judge):
    asked = judge("openai", url=api.url)
    assert ask(asked).cost == ask(asked).cost
    assert tiers(api) == ["flex", "standard"]


def test_a_fault_that_is_not_the_tiers_leaves_it_in_use(api, judge):
    api.decide, asked = FlexHost(), judge("openai")
    api.script = [Failure(401), Failure(401), Failure(413), rejected("Unsupported parameter: 'temperature'")]
    for error in (Unavailable, TooLong):
        with pytest.raises(error):
            ask(asked)
    ask(asked)
    assert tiers(api) == ["flex", "standard", "flex", "flex", "flex"]


def test_gemini_names_the_tier_in_a_header(api, judge):
    asked = judge("gemini:gemini-3.8-flash")
    standard = asked.ask(STATE, QUESTIONS).cost
    api.decide = lambda request: Failure(200, chat_reply(request.body, Pick()), {"X-Gemini-Service-Tier": "flex"})
    assert ask(asked).cost == pytest.approx(standard / 2)
