from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from otel_gate.metrics.ledger import MAX_LABEL_VALUES
from otel_gate.model.errors import SettingsError
from otel_gate.model.usage import Usage
from otel_gate.pricing.prices import Prices
from tests.spans import ROOT, call, chat, gate, span, tool, without

NOW = 1_798_872_300
AGENT = chat("3 kg", tokens=(2000, 40)) | {"gen_ai.operation.name": "invoke_agent"}
ONE_CALL = (1000 * 0.15 + 20 * 0.6) / 1e6


def accounted(*spans, **settings):
    one = gate(**settings)
    steps = [step for step in map(one.triage, spans) if step]
    jobs = one.account(steps).jobs
    one.project()
    return one.ledger, steps, jobs


def production(*spans, **settings):
    return accounted(*spans, **settings)[0].total("gate.production.cost")


def root(attributes, **fields):
    return span(99, attributes, **({"span_id": ROOT, "parent_id": "", "start": 1} | fields))


def test_our_arithmetic_equals_genai_prices_for_every_model_priced_by_the_token():
    compared = 0
    for provider in providers:
        for model in provider.models[::5]:
            for usage in (Usage(1200, 18, 1024, 0), Usage(300_000, 500, 1000, 2000)):
                if (ours := Prices({}).cost(usage, model.id, provider.id, NOW)) is None:
                    continue
                counts = {f"{name}_tokens": getattr(usage, name) for name in usage.__struct_fields__[:4]}
                moment = datetime.fromtimestamp(NOW, UTC)
                try:
                    theirs = genai_prices.calc_price(
                        genai_prices.Usage(**counts), model.id, provider_id=provider.id, genai_request_timestamp=moment
                    )
                except LookupError:
                    continue
                assert ours == pytest.approx(float(theirs.total_price)), model.id
                compared += 1
    assert compared > 300


def test_a_cost_on_the_span_comes_first_but_a_zero_is_a_missed_lookup():
    assert production(span(0, chat("x") | {"operation.cost": 0.5})) == 0.5
    assert production(span(0, chat("x") | {"operation.cost": 0})) == pytest.approx(ONE_CALL)


def test_an_unknown_model_is_counted_as_unpriced_and_never_as_free():
    ledger, _, _ = accounted(span(0, chat("x", model="house-7b")))
    assert ledger.total("gate.unpriced.calls", model="house-7b", side="production") == 1
    assert not ledger.series("gate.production.cost")
    assert ledger.cost_share("projected") is None


def test_a_locally_served_model_does_not_get_its_makers_price():
    assert Prices({}).cost(Usage(10, 10), "deepseek-chat", "ollama") is None


def test_the_users_table_prices_what_genai_prices_cannot():
    prices = {"house-7b": {"input": 1, "output": 2}}
    assert production(span(0, chat("x", model="house-7b")), prices=prices) == pytest.approx(1040 / 1e6)


@pytest.mark.parametrize(
    "usage",
    [
        {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.cache_read.input_tokens": 800},
        {"gen_ai.usage.input_tokens": "1000", "gen_ai.usage.cache_read_tokens": "800"},
        {"gen_ai.usage.input_tokens": 200, "gen_ai.usage.cache_read_input_tokens": 800},
    ],
)
def test_cached_tokens_are_counted_once_however_they_are_reported(usage):
    assert production(span(0, chat("x") | usage)) == pytest.approx((200 * 0.15 + 800 * 0.075 + 20 * 0.6) / 1e6)


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_parents_totals_add_nothing_whenever_it_arrives(position):
    spans = [span(0, chat(call("get_parcel"))), span(1, chat("3 kg"))]
    spans.insert(position, root(AGENT))
    assert production(*spans) == pytest.approx(2 * ONE_CALL)


def test_totals_add_nothing_through_a_span_that_the_gate_never_sees():
    assert production(span(0, chat("3 kg"), parent_id="c" * 16), root(AGENT)) == pytest.approx(ONE_CALL)


def test_an_agent_span_that_alone_has_the_usage_and_answer_is_the_step():
    ledger, [step], _ = accounted(root(AGENT))
    assert (step.decision.rule, ledger.total("gate.production.cost")) == ("final_answer", pytest.approx(2 * ONE_CALL))


def test_an_error_is_counted_where_it_started_and_not_on_each_span_it_escapes():
    wrapper = root({"gen_ai.operation.name": "invoke_agent"}, failed=True)
    crash = span(0, tool("get_parcel", {}, "x"), failed=True)
    assert [step.step.kind for step in accounted(crash, wrapper)[1]] == ["tool"]
    assert [step.step.kind for step in accounted(crash, span(1, chat("3 kg")), wrapper)[1]] == [
        "tool",
        "model",
        "wrapper",
    ]


@pytest.mark.parametrize(
    "outer",
    [
        pytest.param({"span_id": ROOT, "parent_id": "c" * 16}, id="its parent"),
        pytest.param({"trace_id": "c" * 32, "parent_id": ""}, id="the root of another trace"),
    ],
)
def test_a_call_seen_by_two_instrumentations_costs_once_and_is_judged_once(outer):
    ledger, _, jobs = accounted(span(0, chat("3 kg"), scope="a"), span(1, chat("3 kg"), scope="b", start=5, **outer))
    assert (ledger.total("gate.production.cost"), len(jobs)) == (pytest.approx(ONE_CALL), 1)
    assert ledger.total("gate.steps") == 1


def test_a_server_that_reuses_response_ids_does_not_make_duplicate_spans():
    reply = chat("3 kg") | {"gen_ai.response.id": "chatcmpl-1"}
    assert production(span(0, reply), span(1, reply)) == pytest.approx(2 * ONE_CALL)


def test_a_resent_span_adds_nothing_but_offers_its_job_again():
    ledger, steps, jobs = accounted(*[span(0, chat("3 kg"))] * 2, judge_price=1)
    assert steps[0].decision == steps[1].decision
    assert (ledger.total("gate.steps"), ledger.total("gate.judge.cost", basis="projected"), len(jobs)) == (1, 1, 2)


def test_the_judge_is_priced_as_the_agents_model_unless_another_is_named():
    answer = span(0, chat("3 kg"))
    own, named = (accounted(answer, **s)[0].cost_share("projected") for s in ({}, {"judge_model": "openai:gpt-4o"}))
    assert named / own == pytest.approx(2.5 / 0.15)
    with pytest.raises(SettingsError, match="judge_model"):
        gate(judge_model="house-7b")


def test_a_call_with_no_usage_is_unpriced_unless_it_failed():
    silent = without(chat("x"), "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
    ledger, _, _ = accounted(span(0, silent), span(1, silent, failed=True))
    assert ledger.total("gate.unpriced.calls", side="production") == 1


def test_label_values_are_bounded():
    spans = [span(n, chat("x", model=f"m{n}") | {"gate.cost": 1}) for n in range(2 * MAX_LABEL_VALUES)]
    ledger, _, _ = accounted(*spans, judge_price=1)
    assert len(ledger.series("gate.production.cost")) == MAX_LABEL_VALUES + 1
    assert ledger.total("gate.production.cost") == len(spans)


def test_the_audit_samples_resolved_steps_by_hash_and_is_off_by_default():
    spans = [span(n, tool("get_parcel", {"id": n}, "3 kg")) for n in range(1000)]
    sampled = [job.span_id for job in accounted(*spans, audit_rate=0.1)[2]]
    assert 70 < len(sampled) < 130
    assert [job.span_id for job in accounted(*spans[::-1], audit_rate=0.1)[2]] == sampled[::-1]
    assert not accounted(*spans)[2]


@pytest.mark.parametrize(
    ("model", "provider", "host"),
    [
        ("anthropic/claude-sonnet-4-5", "anthropic", "anthropic"),
        ("models/gemini-2.5-flash", "gcp.gemini", "google"),
        ("azure_ai/gpt-4o", "azure_ai", "azure"),
    ],
)
def test_a_prefix_on_the_models_name_does_not_hide_its_price(model, provider, host):
    cost, usage = Prices({}).cost, Usage(1000, 20)
    assert cost(usage, model, provider) == cost(usage, model.partition("/")[2], host) > 0
    assert cost(usage, model, "ollama") is None


def test_litellms_own_cost_is_used():
    assert production(span(0, chat("3 kg") | {"gen_ai.cost.total_cost": 0.5})) == 0.5
