"""Retries, the kinds of error, and what each one is billed."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from otel_gate.judge import FormatError, InvalidRequest, JudgeError, Refused, TooLong, Unavailable
from otel_gate.settings import Price
from tests.judge.conftest import HOSTED
from tests.judge.examples import QUESTIONS, STATE
from tests.judge.fakes import Body, Disconnect, Failure, Hang, Pick, Text

NOW = {"Retry-After": "0"}
SDKS = ["jev", "openai", "anthropic"]


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the judge asks to sleep for, without sleeping."""
    asked, sleep = [], asyncio.sleep

    async def record(seconds):
        if seconds:
            asked.append(seconds)
        await sleep(0)

    monkeypatch.setattr(asyncio, "sleep", record)
    return asked


@pytest.mark.parametrize("name", SDKS)
@pytest.mark.parametrize("status", [429, 500, 529])
def test_a_rate_limit_or_server_error_is_retried_once(api, judge, name, status):
    api.script = [Failure(status, headers=NOW), Pick(), Failure(status, headers=NOW), Failure(status, headers=NOW)]
    asked = judge(name)
    assert asked.ask(STATE, QUESTIONS).retries == 1
    with pytest.raises(Unavailable, match=str(status)):
        asked.ask(STATE, QUESTIONS)
    assert len(api.requests) == 4


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "7"}, 7), ({"retry-after-ms": "1500", "Retry-After": "9"}, 1.5), ({"Retry-After": "nan"}, 0.5)],
)
def test_the_retry_waits_as_long_as_the_server_says(api, judge, pauses, headers, seconds):
    api.script = [Failure(429, headers=headers)]
    judge("jev").ask(STATE, QUESTIONS)
    assert pauses == [seconds]


@pytest.mark.parametrize("when", ["3600", formatdate(time.time() + 7200, usegmt=True)], ids=["seconds", "date"])
def test_a_long_retry_after_is_handed_to_the_caller(api, judge, when):
    api.script = [Failure(429, headers={"Retry-After": when})]
    with pytest.raises(Unavailable) as raised:
        judge("openai").ask(STATE, QUESTIONS)
    assert raised.value.retry_after >= 3600
    assert (len(api.requests), raised.value.cost) == (1, 0)


def test_a_pause_counts_as_waiting(api, judge):
    api.script = [Failure(429, headers={"retry-after-ms": "50"})]
    assert judge("jev").ask(STATE, QUESTIONS).waiting_seconds >= 0.05


def message(text, **fields):
    return {"error": {"message": text, **fields}}


@pytest.mark.parametrize(
    ("name", "status", "body", "kind"),
    [
        *((name, status, None, Unavailable) for name in SDKS for status in (401, 403, 404)),
        ("jev", 400, {"detail": {"error_type": "max_tokens_exceeded"}}, TooLong),
        ("jev", 413, {"detail": "too large"}, TooLong),
        ("jev", 422, {"detail": [{"loc": ["body"], "msg": "bad", "input": "unknown model"}]}, InvalidRequest),
        ("openai", 400, message("long", code="context_length_exceeded"), TooLong),
        ("openai", 400, message("flagged", code="invalid_prompt"), Refused),
        ("openai", 400, message("no", code="unsupported_value"), Unavailable),
        ("openai", 429, message("quota", code="insufficient_quota"), Unavailable),
        ("anthropic", 400, message("prompt is too long: 9 tokens > 8 maximum"), TooLong),
        ("anthropic", 400, message("Your credit balance is too low"), Unavailable),
        ("anthropic", 402, None, Unavailable),
        ("gemini:small", 400, [message("Please pass a valid API key", status="INVALID_ARGUMENT")], Unavailable),
        ("gemini:small", 400, [message("The input token count (9) exceeds the maximum allowed (8).")], TooLong),
        (
            "litellm:small",
            422,
            message("Budget has been exceeded! Current cost: 2", type="budget_exceeded"),
            Unavailable,
        ),
        ("llamacpp", 400, message("long", type="exceed_context_size_error"), TooLong),
    ],
)
def test_a_rejection_is_free_is_not_retried_and_says_whose_fault_it_is(api, judge, name, status, body, kind):
    api.script = [Failure(status, body)]
    with pytest.raises(JudgeError) as raised:
        judge(name).ask(STATE, QUESTIONS)
    assert (type(raised.value), raised.value.cost, len(api.requests)) == (kind, 0, 1)


def test_an_error_message_never_repeats_the_servers_words(api, judge):
    api.script = [Failure(400, message("cannot read 'I was charged twice.'"))]
    with pytest.raises(InvalidRequest) as raised:
        judge("openai").ask(STATE, QUESTIONS)
    assert "charged" not in repr(raised.value)
    assert "charged" in raised.value.detail


@pytest.mark.parametrize("name", HOSTED)
def test_a_malformed_reply_is_asked_for_once_more_and_both_are_billed(api, judge, name):
    asked = judge(name, price=0.01)
    single = asked.ask(STATE, QUESTIONS).cost
    api.script = [Text("{broken"), Pick(), Text("{broken"), Text('{"1":"90","2":"Z85","3":"A70"}')]
    reply = asked.ask(STATE, QUESTIONS)
    assert (reply.retries, reply.format_failures, reply.input_tokens, reply.cost) == (1, 1, 600, 2 * single)
    with pytest.raises(FormatError) as raised:
        asked.ask(STATE, QUESTIONS)
    assert (raised.value.cost, len(api.requests)) == (2 * single, 5)


@pytest.mark.parametrize("name", SDKS)
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", [], {"choices": 3, "content": 3, "answers": 3}])
def test_a_reply_from_some_other_service_is_a_judge_error(api, judge, name, body):
    api.decide = lambda _: Body(body)
    with pytest.raises((FormatError, Unavailable)):
        judge(name).ask(STATE, QUESTIONS)


@pytest.mark.parametrize("name", SDKS)
def test_a_refused_connection_costs_nothing(judge, name):
    with socket.socket() as closed, pytest.raises(Unavailable, match="cannot connect") as raised:
        closed.bind(("127.0.0.1", 0))
        judge(name, url=f"http://127.0.0.1:{closed.getsockname()[1]}").ask(STATE, QUESTIONS)
    assert raised.value.cost == 0


@pytest.mark.parametrize("name", SDKS)
def test_a_timeout_is_billed_at_its_upper_bound(api, judge, name):
    api.script = [Hang()]
    asked = judge(name, timeout=0.1)
    with pytest.raises(Unavailable, match=r"no reply in 0\.1 seconds") as raised:
        asked.ask(STATE, QUESTIONS)
    assert 0 < raised.value.cost <= asked.max_cost(STATE, QUESTIONS) / 3 * 1.000001


def most_that_could_be_billed(request):
    """A malformed reply at one token a byte of the request, all of them written to the cache, up to the output cap."""
    size = len(request.text.replace("\\\\", "\\").encode())  # the wire doubles each backslash
    written = request.body.get("max_tokens") or request.body.get("max_completion_tokens") or 100
    usage = {"prompt_tokens": size, "completion_tokens": written, "prompt_tokens_details": {"cache_write_tokens": size}}
    if request.path == "/v1/messages":
        usage = {"input_tokens": 0, "cache_creation_input_tokens": size, "output_tokens": written}
    elif request.path != "/v1/chat/completions":
        usage = {"input_tokens": size + 260, "output_tokens": written}
    answers = {} if request.path == "/v1/systemone" else []
    return Body({"model": "m", "choices": [], "content": [], "answers": answers, "usage": usage})


@pytest.mark.parametrize("name", [*HOSTED, "openai:o4-mini", "anthropic:claude-opus-5-5", "chat:openai"])
@pytest.mark.parametrize("state", ["short", "語<🙂" * 5000], ids=["short", "dense"])
@pytest.mark.parametrize("outage", [Failure(504, headers=NOW), Disconnect()], ids=["504", "disconnect"])
def test_the_worst_call_stays_under_max_cost(api, judge, pauses, name, state, outage):
    api.script, api.decide = [outage], most_that_could_be_billed
    asked = judge(name, prices={"small": Price(1, 4)})
    most = asked.max_cost(state, QUESTIONS)
    with pytest.raises(FormatError) as raised:
        asked.ask(state, QUESTIONS)
    assert len(api.requests) == 3
    assert most / 4 < raised.value.cost <= most


def test_a_reply_without_token_counts_is_billed_at_its_upper_bound(api, judge):
    api.script = [Body({"choices": [{"message": {"content": '{"1":"90","2":"B85","3":"C70"}'}}]})]
    asked = judge("compatible:small", prices={"small": Price(1, 4)})
    reply = asked.ask(STATE, QUESTIONS)
    assert reply.input_tokens is None
    assert reply.cost == pytest.approx(asked.max_cost(STATE, QUESTIONS) / 3, rel=0.1)


def test_an_unknown_price_is_none_until_the_user_gives_one(judge):
    def costs(name, **options):
        asked = judge(name, **options)
        return asked.ask(STATE, QUESTIONS).cost, asked.max_cost(STATE, QUESTIONS)

    assert costs("ollama:small") == (None, None)
    assert costs("ollama:small", price=0) == (0, 0)
    assert costs("ollama:small", price=0.25) == (0.25, 0.75)
    assert costs("ollama:small", prices={"small": Price(1000, 0)})[0] == pytest.approx(0.3)
