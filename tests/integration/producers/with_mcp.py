"""A tool whose name does not say that it only reads, from an MCP server that does."""

import asyncio
import sys

import errands

SERVER = """
from mcp.server.fastmcp import FastMCP
server = FastMCP()
@server.tool(annotations={"readOnlyHint": True})
def parcel_depot(code: str) -> str:
    return "Leeds"
server.run()
"""
COMMAND = {"command": sys.executable, "args": ["-c", SERVER]}


async def with_langgraph(tracing):
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient

    tools = await MultiServerMCPClient({"parcels": COMMAND | {"transport": "stdio"}}).get_tools()
    agent = create_agent("openai:gpt-4o-mini", tools)
    if tracing == "openinference":
        from openinference.instrumentation.langchain import LangChainInstrumentor as Instrumentor
    else:
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor as Instrumentor
    Instrumentor().instrument()
    await agent.ainvoke({"messages": [("user", errands.TASK)]})


errands.gated_provider()
asyncio.run(with_langgraph(sys.argv[1]))
