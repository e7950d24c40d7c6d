"""A chat model fills in a form."""

import pytest

from otel_gate.judge import DecisionOnly, FormatError, Refused
from tests.judge.conftest import HOSTED, SELF_HOSTED
from tests.judge.examples import FORM, STATE, WRITTEN, write
from tests.judge.fakes import INPUT_TOKENS, Refusal, Text, prompt_of

DECIDING = ["jev", "openai-decisions"]
CHAT = [name for name in HOSTED + SELF_HOSTED if name not in DECIDING]
WITH_GRAMMAR = [*SELF_HOSTED, "nvidia:small"]
UNBOUNDED = FORM.schema | {"properties": {"steps": {"type": "array", "items": {"type": "integer"}}}}


def schema_in(body):
    if "output_config" in body:
        return body["output_config"]["format"]["schema"]
    return body.get("format") or body["response_format"]["json_schema"]["schema"]


@pytest.mark.parametrize("name", CHAT)
def test_a_grammar_server_gets_the_exact_schema_and_a_host_one_without_bounds(api, judge, name):
    api.script = [Text(WRITTEN)]
    steps, receipt = write(judge(name))
    assert (steps, receipt.format_failures) == ([2], 0)
    (request,) = api.requests
    assert schema_in(request.body) == (FORM.schema if name in WITH_GRAMMAR else UNBOUNDED)
    assert request.text.count(FORM.instructions) == 1
    assert prompt_of(request.body).endswith(f"</data>\n{FORM.request}")
    assert "logprobs" not in request.body


def test_ollamas_own_api_gets_the_exact_schema(api, judge):
    api.pages |= {"/api/show": {}}
    api.script = [Text(WRITTEN)]
    assert write(judge("ollama:small", context=4096))[0] == [2]
    assert (api.requests[0].path, api.requests[0].body["format"]) == ("/api/chat", FORM.schema)


@pytest.mark.parametrize("name", CHAT)
def test_a_reply_that_breaks_the_form_is_asked_for_again_and_both_are_paid(api, judge, name):
    api.script = [Text('{"steps": "two"}'), Text(f"<think>{{}}</think>```json\n{WRITTEN}\n```")]
    asked = judge(name, price=1)
    steps, receipt = write(asked)
    assert (steps, receipt.format_failures, receipt.input_tokens, receipt.cost) == ([2], 1, 2 * INPUT_TOKENS, 2)
    assert asked.max_write_cost(STATE, FORM) == 3
    assert ["could not be read" in request.text for request in api.requests] == [False, True]


@pytest.mark.parametrize(("retry", "requests"), [(True, 2), (False, 1)])
@pytest.mark.parametrize("text", ['{"secret": 1}', "secret", '["secret"]'])
def test_the_error_for_a_broken_form_does_not_quote_the_reply(api, judge, text, retry, requests):
    api.decide = lambda request: Text(text)
    with pytest.raises(FormatError) as raised:
        write(judge("openai", price=1), retry=retry)
    assert "secret" not in str(raised.value)
    assert raised.value.cost == len(api.requests) == requests


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_refusal_is_not_asked_again(api, judge, name):
    api.script = [Refusal()]
    with pytest.raises(Refused):
        write(judge(name))
    assert len(api.requests) == 1


@pytest.mark.parametrize("name", DECIDING)
def test_a_decision_model_cannot_write(api, judge, name):
    with pytest.raises(DecisionOnly):
        write(judge(name))
    with pytest.raises(DecisionOnly):
        judge(name).max_write_cost(STATE, FORM)
    assert not api.requests
