"""The judge against real Ollama. The model is tiny: this shows plumbing and token counts, not accuracy."""

import pytest

from otel_gate.judge import Judge, TooLong, Unavailable
from tests.integration.judge_servers import ollama
from tests.integration.judged import check_the_form_is_kept, each_kind_of_call
from tests.integration.llama_server import MODEL
from tests.judge.examples import QUESTIONS, STATE

DEFAULT_CONTEXT = 1024  # stands for Ollama's 4,096, which one core would take a minute to fill
LONG = "word " * 1100


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with ollama(tmp_path_factory.mktemp("ollama"), DEFAULT_CONTEXT) as address:
        yield address


def test_a_prompt_that_the_openai_endpoint_cuts_gives_no_answer(url):
    with Judge(f"compatible:{MODEL}", url=url) as judge, pytest.raises(TooLong, match="read only 1024 tokens"):
        judge.ask(LONG, QUESTIONS)


def test_a_prompt_beyond_the_context_that_the_user_set_is_refused_unread(url):
    with Judge(f"ollama:{MODEL}", url=url, price=1, context=1024) as judge, pytest.raises(TooLong) as raised:
        judge.ask(LONG, QUESTIONS)
    assert raised.value.cost == 0


@each_kind_of_call
def test_the_worker_gets_findings_at_the_first_request(url, tmp_path, padding, context, criteria):
    check_the_form_is_kept(tmp_path, f"ollama:{MODEL}", url, padding, context, criteria)


def test_a_prompt_beyond_ollamas_default_is_read_whole(url):
    with Judge("local", url=url) as judge:
        judge.ask(STATE, QUESTIONS)  # finds out cheaply whether this model keeps to labels
        reply = judge.ask(LONG, QUESTIONS)
        assert judge.context_tokens == 8192  # all that this model was trained for
    assert reply.input_tokens / (reply.retries + 1) > 1100


def test_a_model_that_was_never_pulled_is_an_outage_that_says_so(url):
    with Judge("ollama:absent", url=url) as judge, pytest.raises(Unavailable, match="ollama pull"):
        judge.ask(STATE, QUESTIONS)
