"""The same errand, run through each provider's client and through LangGraph."""

import json
import os
from contextlib import suppress
from functools import wraps
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_gate import GateSpanProcessor

URL = os.environ["STAGE_URL"]
INSTRUCTIONS, TASK = "You track parcels.", "Where is parcel PX-204?"
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]}
DEFINITION = {"name": "get_parcel", "description": "Look up a parcel."}


def processors():
    return [GateSpanProcessor(queue=None), SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/spans"))]


def gated_provider():
    provider = TracerProvider()
    for processor in processors():
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    return provider


def get_parcel(code: str) -> dict:
    """Look up a parcel."""
    return {"code": code, "depot": "Leeds"}


def openai_chat(tool, wrap=lambda client: client):
    import openai

    client = wrap(openai.OpenAI())
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
    tools = [{"type": "function", "function": DEFINITION | {"parameters": SCHEMA}}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools).choices[0].message
        if not reply.tool_calls:
            return reply.content
        result = json.dumps(tool(**json.loads(reply.tool_calls[0].function.arguments)))
        returned = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": result}
        messages = [*messages, reply.model_dump(exclude_none=True), returned]


def openai_stream(tool, wrap=lambda client: client):
    import openai

    client = wrap(openai.OpenAI())
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]
    options = {"model": "gpt-4o-mini", "stream": True, "stream_options": {"include_usage": True}}
    while True:
        first, *_ = client.chat.completions.create(messages=messages, **options)
        if not (reply := first.choices[0].delta).tool_calls:
            return reply.content
        result = json.dumps(tool(**json.loads(reply.tool_calls[0].function.arguments)))
        messages = [*messages, reply.model_dump(exclude_none=True), {"role": "tool", "content": result}]


def openai_responses(tool, wrap=lambda client: client):
    import openai

    client, items = wrap(openai.OpenAI()), [{"role": "user", "content": TASK}]
    tools = [{"type": "function", "parameters": SCHEMA} | DEFINITION]
    while True:
        reply = client.responses.create(model="gpt-4o-mini", instructions=INSTRUCTIONS, input=items, tools=tools)
        if (call := reply.output[0]).type != "function_call":
            return reply.output_text
        result = json.dumps(tool(**json.loads(call.arguments)))
        returned = {"type": "function_call_output", "call_id": call.call_id, "output": result}
        items = [*items, call.model_dump(exclude_none=True), returned]


def anthropic_messages(tool, wrap=lambda client: client):
    import anthropic

    client, messages = wrap(anthropic.Anthropic()), [{"role": "user", "content": TASK}]
    options = {"system": INSTRUCTIONS, "max_tokens": 999, "tools": [DEFINITION | {"input_schema": SCHEMA}]}
    while True:
        block = client.messages.create(model="claude-sonnet-4-5", messages=messages, **options).content[0]
        if block.type == "text":
            return block.text
        returned = {"type": "tool_result", "tool_use_id": block.id, "content": json.dumps(tool(**block.input))}
        asked = {"role": "assistant", "content": [block.model_dump(exclude_none=True)]}
        messages = [*messages, asked, {"role": "user", "content": [returned]}]


def gemini(tool, wrap=lambda client: client):
    from google import genai

    client = wrap(genai.Client(http_options={"base_url": URL}))
    contents = [{"role": "user", "parts": [{"text": TASK}]}]
    tools = [{"function_declarations": [DEFINITION | {"parameters": SCHEMA}]}]
    while True:
        config = {"system_instruction": INSTRUCTIONS, "tools": tools}
        reply = client.models.generate_content(model="gemini-2.5-flash", contents=contents, config=config)
        if not reply.function_calls:
            return reply.text
        returned = {"name": "get_parcel", "response": tool(**reply.function_calls[0].args)}
        contents = [
            *contents,
            reply.candidates[0].content,
            {"role": "user", "parts": [{"function_response": returned}]},
        ]


def langgraph(provider, **config):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    name, options = {
        "openai": ("openai:gpt-4o-mini", {}),
        "openai_stream": ("openai:gpt-4o-mini", {"streaming": True, "stream_usage": True}),
        "anthropic_stream": ("anthropic:claude-sonnet-4-5", {"streaming": True}),
        "openai_failing": ("openai:gpt-4o-mini", {}),
        "anthropic": ("anthropic:claude-sonnet-4-5", {}),
        "gemini": ("google_genai:gemini-2.5-flash", {"base_url": URL}),
    }[provider]
    tool = wraps(get_parcel)(lambda code: Path(code).read_text()) if provider.endswith("failing") else get_parcel
    agent = create_agent(init_chat_model(name, **options), [tool], system_prompt=INSTRUCTIONS)
    with suppress(FileNotFoundError):
        agent.invoke({"messages": [("user", TASK)]}, config)
