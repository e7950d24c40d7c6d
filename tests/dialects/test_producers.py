"""Spans recorded from real packages, each of which ran the same errand against the same model."""

import pytest

from otel_gate.model.span import closing_order
from otel_gate.pricing.prices import Prices
from tests.bench.captured import read
from tests.integration.producers.run import PRODUCERS, RECORDED
from tests.integration.producers.stage import ANSWER, ARGUMENTS, CACHED, FRESH, THOUGHT, VISIBLE, WRITTEN
from tests.spans import gate

RUNS = [f"{producer}/{scenario}" for producer, (_, scenarios) in PRODUCERS.items() for scenario in scenarios]
# USD for a million tokens of fresh input, cached input, one-hour cache writes and output.
RATES = {"openai": (0.15, 0.075, 0.15, 0.6), "anthropic": (3, 0.3, 6, 15), "gemini": (0.3, 0.03, 0.3, 2.5)}
# What a producer leaves off its spans, so that those tokens can only be priced as fresh input.
NO_CACHE_COUNTS = ("monocle/gemini", "monocle/langgraph", "semantic_kernel", "any_agent")
NO_CACHE_WRITES = ("mlflow/langgraph_anthropic",)
NO_HISTORY = ("langsmith/gemini", "monocle/gemini", "monocle/langgraph_gemini", "any_agent", "semantic_kernel")


def steps_of(run, order=closing_order):
    steps = map(gate().triage, order(read(RECORDED / f"{run}.jsonl.gz")))
    return [step for step in steps if step and not step.twin]


def expected_rules(run):
    if run.startswith("semantic_kernel"):  # the model's output goes to the log, and the answer on the agent's span
        return ["no_content", "tool_result", "no_content", "final_answer"]
    if run.startswith("monocle") and "langgraph" not in run:  # a plain function is not traced
        return ["read_only_calls", "final_answer"]
    return ["read_only_calls", "tool_result", "final_answer"]


@pytest.mark.parametrize("run", RUNS)
def test_each_call_is_one_step_with_its_content(run):
    steps = steps_of(run)
    assert [each.decision.rule for each in steps] == expected_rules(run)
    assert steps[-1].step.text == ANSWER
    for step in (each.step for each in steps):
        assert all(call.name.endswith("get_parcel") and call.arguments == ARGUMENTS for call in step.calls)
        assert step.kind != "tool" or (step.arguments == ARGUMENTS and "Leeds" in step.result)


@pytest.mark.parametrize("run", [run for run in RUNS if run.startswith("langsmith")])
def test_spans_that_an_exporter_closes_out_of_order_give_the_same_steps(run):
    assert sorted(each.decision.rule for each in steps_of(run, list)) == sorted(expected_rules(run))


@pytest.mark.parametrize("run", [run for run in RUNS if not run.startswith(NO_HISTORY)])
def test_the_answer_has_its_whole_history(run):
    system, task, request, result = steps_of(run)[-1].step.history
    assert (system.role, system.text, task.text) == ("system", "You track parcels.", "Where is parcel PX-204?")
    assert (request.calls[0].arguments, result.role, "Leeds" in result.text) == (ARGUMENTS, "tool", True)


# Genkit's OpenAI plugin records no usage, and Monocle none of Anthropic's cache writes.
@pytest.mark.parametrize("run", [run for run in RUNS if not run.startswith(("genkit", "monocle/anthropic"))])
def test_each_call_is_priced_once_as_the_provider_bills_it(run):
    fresh, cached, written, output = next(rates for maker, rates in RATES.items() if maker in run)
    cached = fresh if run.startswith(NO_CACHE_COUNTS) else cached
    written = fresh if run.startswith(NO_CACHE_COUNTS + NO_CACHE_WRITES) else written
    usd = ((FRESH - WRITTEN) * fresh + CACHED * cached + WRITTEN * written + (VISIBLE + THOUGHT) * output) / 1e6
    billed = [each.step for each in steps_of(run) if each.billed]
    assert [step.usage.input for step in billed] == [FRESH + CACHED] * 2
    assert [Prices({}).bill(step).usd for step in billed] == pytest.approx([usd] * 2)
