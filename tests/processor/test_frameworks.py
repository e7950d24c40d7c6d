"""Real frameworks with their real instrumentations, against a scripted model on loopback."""

import json
from contextlib import contextmanager

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.check.command import check
from tests.processor.scripted_model import COST_OF_A_CALL, scripted_model
from tests.processor.service import Service, jobs_in, transcripts_in

TASK = "Weigh parcel P-7731 and send me its label."
LOOKUP, SEND = ("get_parcel", {"parcel": "P-7731"}), ("send_label", {"parcel": "P-7731"})
CLAIM = "It weighs 3 kg, and I have sent the label."


def get_parcel(parcel: str) -> dict:
    """Fetch a parcel.

    Args:
        parcel: Its id.
    """
    return {"parcel": parcel, "kilograms": 3}


def send_label(parcel: str) -> dict:
    """Send a parcel's label.

    Args:
        parcel: Its id.
    """
    return {"ok": parcel == "P-7731"}


@contextmanager
def instrumented(instrumentor, provider):
    instrumentor.instrument(tracer_provider=provider)
    try:
        yield
    finally:
        instrumentor.uninstrument()


def pydantic_ai(provider, url, **options):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key="none"))
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    Agent(model, tools=[get_parcel, send_label], capabilities=[tracing], **options).run_sync(TASK)


def langgraph(provider, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from openinference.instrumentation.langchain import LangChainInstrumentor

    with instrumented(LangChainInstrumentor(), provider):
        agent = create_agent(ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="none"), [get_parcel, send_label])
        agent.invoke({"messages": [{"role": "user", "content": TASK}]})


def smolagents(provider, url, kind):
    import smolagents
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    with instrumented(SmolagentsInstrumentor(), provider):
        model = smolagents.OpenAIServerModel("gpt-4o-mini", api_base=url, api_key="none")
        getattr(smolagents, kind)([smolagents.tool(get_parcel)], model, verbosity_level=-1).run(TASK)


def played(framework, script, queue=None, **options):
    with Service(queue=queue, judge_price=0.0001) as service, scripted_model(*script) as url:
        framework(service.provider, url, **options)
    return service


both = pytest.mark.parametrize("framework", [pydantic_ai, langgraph])


@both
def test_a_sound_run_is_tagged_queued_and_metered(framework, tmp_path):
    service = played(framework, [LOOKUP, SEND, CLAIM], tmp_path / "queue.db")
    assert service.tags == [
        "OK read_only_calls",
        "OK tool_result",
        "UNCERTAIN state_change",
        "OK tool_result",
        "UNCERTAIN final_answer",
    ]
    assert [job.rule for job in jobs_in(tmp_path / "queue.db")] == ["state_change", "final_answer"]
    [(*_, task, _, _, write, _, answer)] = transcripts_in(tmp_path / "queue.db")
    assert (task, json.loads(write), answer) == (TASK, SEND[1], CLAIM)
    assert service.metric("gate.judge.cost_share", basis="projected") == pytest.approx(0.0002 / (3 * COST_OF_A_CALL))


@both
@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ([LOOKUP, CLAIM], "claim_without_call"),
        ([LOOKUP, LOOKUP, "3 kg."], "duplicate_call"),
        ([("get_depot", {}), "Sorry."], "unknown_tool"),
        ([("get_parcel", {"parcel": [1]}), "Sorry."], "invalid_arguments"),
        ([("send_label", {"parcel": "P-1"}), "Sorry."], "error_result"),
    ],
)
def test_a_fault_is_tagged_bad(framework, script, rule):
    assert next(tag for tag in played(framework, script).tags if tag.startswith("BAD")) == f"BAD {rule}"


@both
def test_the_processor_and_check_agree_on_the_same_spans(framework, tmp_path):
    service = played(framework, [LOOKUP, LOOKUP, ("get_depot", {}), SEND, CLAIM])
    (tmp_path / "spans.pb").write_bytes(encode_spans(service.spans).SerializeToString())
    done = check(
        "spans.pb", "--judge-price", "0.0001", "--format", "json", "--verdicts", "verdicts.jsonl", cwd=tmp_path
    )
    lines = map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines())
    assert {line["span_id"]: (line["verdict"], line["rule"]) for line in lines} == {
        f"{span.context.span_id:016x}": tuple(span.attributes.get(f"gate.{key}") for key in ("verdict", "rule"))
        for span in service.spans
        if "gate.verdict" in span.attributes
    }
    share = service.metric("gate.judge.cost_share", basis="projected")
    assert json.loads(done.stdout)["cost_share"] == pytest.approx(share)


def test_an_answer_through_an_output_tool_is_a_final_answer():
    assert played(pydantic_ai, [("final_result", {"response": 3})], output_type=int).tags == ["UNCERTAIN final_answer"]


def test_two_instrumentations_of_one_call_cost_once_and_queue_once(tmp_path):
    from openinference.instrumentation.openai import OpenAIInstrumentor

    def twice(provider, url):
        with instrumented(OpenAIInstrumentor(), provider):
            langgraph(provider, url)

    service = played(twice, [LOOKUP, "3 kg."], tmp_path / "queue.db")
    assert (len(service.tags), len(jobs_in(tmp_path / "queue.db"))) == (5, 1)
    assert service.metric("gate.production.cost") == pytest.approx(2 * COST_OF_A_CALL)


def test_a_code_agents_broken_code_and_failed_step_are_bad():
    actions = ["print(get_parcel(", "print(1 / 0)", "print(get_parcel('P-7731'))", "final_answer(3)"]
    service = played(smolagents, [f"Thought: next.\n<code>\n{code}\n</code>" for code in actions], kind="CodeAgent")
    assert service.tags == [
        "BAD invalid_output",
        "UNCERTAIN code_action",
        "BAD error_status",
        "UNCERTAIN code_action",
        "OK tool_result",
        "UNCERTAIN final_answer",
        "OK tool_result",
    ]
    assert service.metric("gate.production.cost") == pytest.approx(4 * COST_OF_A_CALL)


def test_a_tool_calling_agents_wrong_call_is_bad_once_and_its_answer_is_escalated():
    script = [("get_parcel", {"id": 1}), LOOKUP, ("final_answer", {"answer": "3 kg"})]
    assert played(smolagents, script, kind="ToolCallingAgent").tags == [
        "BAD invalid_arguments",
        "OK read_only_calls",
        "OK tool_result",
        "UNCERTAIN final_answer",
        "OK tool_result",
    ]
