"""A call, an answer or a failure is one step, however many spans report it."""

import pytest

from otel_gate.model.span import Event
from tests.spans import ROOT, chat, gate, last, span, tool, without

MCP = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_parcel", "mcp.method.name": "tools/call"}


def counted(*spans):
    return [each for each in map(gate().triage, spans) if each and not each.is_duplicate]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_an_mcp_failure_is_one_step_whenever_the_servers_span_arrives(order):
    spans = [
        span(0, MCP, failed=True, start=14, end=16),
        span(1, MCP, failed=True, start=12, end=18),
        span(2, tool("get_parcel", {}, "No such parcel"), failed=True, start=10, end=20),
    ]
    first, second, third = (spans[index] for index in order)
    steps = counted(first, second, *([span(3, chat("Sorry."))] if third is spans[0] else []), third)
    assert [each.decision.verdict for each in steps].count("BAD") == 1


def test_a_tool_that_succeeded_on_its_second_try_is_a_step_of_its_own():
    tries = span(0, MCP, failed=True, start=11, end=12), span(1, MCP, start=13, end=14)
    steps = counted(*tries, span(2, tool("get_parcel", {}, "3 kg"), start=10, end=20))
    assert [each.decision.verdict for each in steps] == ["BAD", "OK"]


def test_two_tools_that_fail_side_by_side_are_two_steps():
    inner = [span(number, MCP, failed=True, start=11, end=15 + number) for number in (0, 1)]
    outer = [span(number, tool("get_parcel", {"n": number}, "x"), failed=True, start=10, end=20) for number in (2, 3)]
    assert len(counted(*inner, *outer)) == 2


@pytest.mark.parametrize(("other", "calls"), [({}, 1), ({"service": "another"}, 2), ({"end": 900}, 2)])
def test_spans_in_two_traces_are_one_call_only_when_they_nearly_coincide(other, calls):
    inner = span(0, chat("3 kg"), scope="a", start=11, end=99)
    outer = span(1, chat("3 kg"), **({"scope": "b", "trace_id": "c" * 32, "start": 10, "end": 100} | other))
    assert sum(each.billed for each in counted(inner, outer)) == calls


def test_an_unknown_operation_that_adds_up_the_calls_below_it_is_not_billed_again():
    total = chat("3 kg", tokens=(2000, 40)) | {"gen_ai.operation.name": "run"}
    steps = counted(span(0, chat("Hm.")), span(1, chat("3 kg")), span(2, total, span_id=ROOT, parent_id="", start=1))
    assert [each.step.usage.input for each in steps] == [1000, 1000]


def test_a_span_that_only_passes_an_answer_on_is_not_another_answer():
    agent = {"openinference.span.kind": "AGENT", "output.value": "3 kg"}
    assert len(counted(span(0, agent))) == len(counted(span(0, chat("3 kg")), span(1, agent))) == 1


def test_spring_ais_counts_are_kept_when_they_cannot_be_a_running_total():
    marked = {"spring.ai.model.request.tool.names": '["get_parcel"]'}
    calls = chat("", finish="tool_calls", tokens=(330, 18)) | marked, chat("3 kg", tokens=(400, 25)) | marked
    assert [each.step.usage.input for each in counted(*map(span, (0, 1), calls))] == [330, 400]


def test_a_cancelled_call_has_neither_failed_nor_answered_with_nothing():
    cancelled = {"error.type": "asyncio.exceptions.CancelledError"}
    assert last(span(0, chat("") | cancelled, failed=True)) == "UNCERTAIN no_content"
    assert last(span(0, without(tool("get_parcel", {}, ""), "gen_ai.tool.call.result") | cancelled)) is None


@pytest.mark.parametrize(("escaped", "outcome"), [("True", "BAD error_status"), ("False", "OK tool_result")])
def test_an_exception_is_an_error_if_it_escaped_whatever_the_status(escaped, outcome):
    raised = Event("exception", {"exception.type": "OSError", "exception.escaped": escaped})
    assert last(span(0, tool("get_parcel", {}, "3 kg"), events=[raised])) == outcome
