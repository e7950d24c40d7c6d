"""The judge against a real llama.cpp server. The model is tiny: this shows plumbing and token counts, not accuracy."""

import pytest

from otel_gate.judge import Choice, Judge, TooLong
from otel_gate.judge.measure.items import read_items
from tests.integration.judged import check_the_form_is_kept, each_kind_of_call
from tests.integration.llama_server import MODEL, llama_server

ITEMS = read_items(None, None)[:2]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama"), threads=1) as address:
        yield address


@pytest.mark.parametrize(("name", "most_tokens"), [("llamacpp", 10), ("local", 10), (f"compatible:{MODEL}", 26)])
def test_three_questions_take_few_tokens_and_never_a_second_request(url, name, most_tokens):
    with Judge(name, url=url) as judge:
        for item in ITEMS:
            reply = judge.ask(item.state, item.questions)
            assert (reply.model, reply.calibrated, reply.retries) == (MODEL, False, 0)
            assert 3 <= reply.output_tokens <= most_tokens
            assert sum(reply.answers["fault"].probabilities.values()) == pytest.approx(1, abs=1e-4)


def test_the_server_enforces_the_schema_of_a_choice_too_wide_for_labels(url):
    options = dict.fromkeys(f"team {number}" for number in range(30))
    with Judge("llamacpp", url=url) as judge:
        reply = judge.ask("Send it to team 27.", {"team": Choice("Which team?", options)})
    assert reply.answers["team"].choice in options and reply.retries == 0


def test_a_state_beyond_the_context_concerns_that_request_alone(url):
    with Judge("llamacpp", url=url, price=1) as judge, pytest.raises(TooLong) as raised:
        judge.ask("word " * 5000, ITEMS[0].questions)
    assert raised.value.cost == 0


@each_kind_of_call
def test_the_worker_gets_findings_at_the_first_request(url, tmp_path, padding, context, criteria):
    check_the_form_is_kept(tmp_path, f"llamacpp:{MODEL}", url, padding, context, criteria)


def test_the_server_tells_its_context_size(url):
    with Judge("llamacpp", url=url) as judge:
        judge.ask("Hello.", ITEMS[0].questions)
        assert judge.context_tokens == 2048
