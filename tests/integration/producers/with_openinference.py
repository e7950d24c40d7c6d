import sys

import errands
from openinference.instrumentation.anthropic import AnthropicInstrumentor
from openinference.instrumentation.google_genai import GoogleGenAIInstrumentor
from openinference.instrumentation.langchain import LangChainInstrumentor


def executor():
    """LangChain's older agent, whose scratchpad and parser OpenInference marks as agents."""
    from langchain_classic.agents import AgentExecutor, create_tool_calling_agent
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    messages = [("system", errands.INSTRUCTIONS), ("user", "{input}"), ("placeholder", "{agent_scratchpad}")]
    tools, model = [tool(errands.get_parcel)], ChatOpenAI(model="gpt-4o-mini", disable_streaming=True)
    agent = create_tool_calling_agent(model, tools, ChatPromptTemplate.from_messages(messages))
    AgentExecutor(agent=agent, tools=tools).invoke({"input": errands.TASK})


errands.gated_provider()
[scenario] = sys.argv[1:]
clients = {"anthropic_messages": AnthropicInstrumentor, "gemini": GoogleGenAIInstrumentor}
clients.get(scenario, LangChainInstrumentor)().instrument()
if scenario in clients:
    getattr(errands, scenario)(errands.get_parcel)
elif scenario == "openai_executor":
    executor()
else:
    errands.langgraph(scenario.removeprefix("langgraph_"))
