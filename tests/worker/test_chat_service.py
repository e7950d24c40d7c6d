"""Real multi-turn agents, a trace for each turn, through the processor and the worker to results."""

import json

import pytest

from tests.judge.fakes import Pick
from tests.processor.scripted_model import scripted_model
from tests.processor.service import Service
from tests.processor.test_frameworks import LOOKUP, SEND, get_parcel, instrumented, send_label
from tests.store.helpers import batch, job, run, states

SAID = ["What does parcel P-7731 weigh?", "Send me its label.", "Did it go out?"]
SCRIPT = [LOOKUP, "It weighs 3 kg.", SEND, "I have sent the label.", "Yes, it is on its way."]


def pydantic_ai(provider, url):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=url, api_key="none"))
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=provider))
    agent, history = Agent(model, instructions="Be exact.", tools=[get_parcel, send_label], capabilities=[tracing]), []
    for text in SAID:
        history = agent.run_sync(text, message_history=history).all_messages()


def langgraph(provider, url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver
    from openinference.instrumentation.langchain import LangChainInstrumentor

    model = ChatOpenAI(model="gpt-4o-mini", base_url=url, api_key="none")
    with instrumented(LangChainInstrumentor(), provider):
        agent = create_agent(model, [get_parcel, send_label], system_prompt="Be exact.", checkpointer=InMemorySaver())
        for text in SAID:
            agent.invoke({"messages": [{"role": "user", "content": text}]}, {"configurable": {"thread_id": "chat-1"}})


@pytest.mark.parametrize("framework", [pydantic_ai, langgraph])
def test_a_chat_is_judged_in_one_call_with_a_result_for_each_uncertain_step(framework, api, tmp_path):
    path = tmp_path / "chat.db"
    with Service(queue=path) as service, scripted_model(*SCRIPT) as url:
        framework(service.provider, url)
    api.decide = lambda request: Pick(0.1)
    assert run("work", "--once", "--judge", "jev", "--budget", 1, "--queue", path).returncode == 0

    [request] = api.requests
    assert request.body["state"]["instructions"] == "Be exact."
    *entries, _ = request.body["state"]["transcript"]
    assert [{k: v for k, v in entry.items() if k != "agent"} for entry in entries] == [
        {"user": SAID[0]},
        {"step": 1, "call": "get_parcel", "arguments": LOOKUP[1]},
        {"result": get_parcel("P-7731")},
        {"step": 2, "assistant": SCRIPT[1]},
        {"user": SAID[1]},
        {"step": 3, "call": "send_label", "arguments": SEND[1]},
        {"result": {"ok": True}},
        {"step": 4, "assistant": SCRIPT[3]},
        {"user": SAID[2]},
        {"step": 5, "assistant": SCRIPT[4]},
    ]
    jobs = json.loads(run("queue", "list", "--queue", path, "--format", "json").stdout)
    uncertain = [span for span in service.spans if span.attributes.get("gate.verdict") == "UNCERTAIN"]
    assert [(each["span_id"], each["outcome"]) for each in jobs] == [
        (f"{s.context.span_id:016x}", "fail") for s in uncertain
    ]
    assert len({each["trace_id"] for each in jobs}) == 3


def test_a_services_own_judge_finishes_its_chat_at_exit_and_never_sees_another_services_jobs(api, queue):
    queue.put(batch([job(1, 0.9, service="bank", text="the bank's secret")]))
    with Service(queue=queue.name, judge="jev", budget=1) as service, scripted_model(*SCRIPT) as url:
        pydantic_ai(service.provider, url)
    service.provider.shutdown()
    assert (len(api.requests), states(queue)) == (1, {"done": 4, "queued": 1})
    assert "secret" not in api.requests[0].text
