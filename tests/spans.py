"""Builders for spans in the GenAI conventions, and a shorthand for running them through a gate."""

import json

from otel_gate.gate import Gate
from otel_gate.model.span import Span
from otel_gate.settings import load_settings

TRACE, ROOT = "a" * 32, "b" * 16


def user(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def system(text):
    return user(text) | {"role": "system"}


def call(name, /, **arguments):
    return {"type": "tool_call", "name": name, "arguments": arguments}


def assistant(*parts):
    return {"role": "assistant", "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts]}


def result(value):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "response": value}]}


def definition(name, /, **properties):
    types = {key: {"type": kind} for key, kind in properties.items()}
    return {"name": name, "parameters": {"type": "object", "properties": types, "required": list(types)}}


def chat(*parts, history=None, tools=None, finish=None, tokens=(1000, 20), model="gpt-4o-mini"):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": model,
        "gen_ai.input.messages": json.dumps(history or [user("Help me with parcel P-7731.")]),
        "gen_ai.output.messages": json.dumps([assistant(*parts)]),
        "gen_ai.response.finish_reasons": [
            finish or ("stop" if all(isinstance(p, str) for p in parts) else "tool_call")
        ],
    }
    if tokens:
        attributes |= {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]}
    return attributes | ({"gen_ai.tool.definitions": json.dumps(tools)} if tools else {})


def tool(name, arguments, returned):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": returned if isinstance(returned, str) else json.dumps(returned),
    }


def without(attributes, *keys):
    return {key: value for key, value in attributes.items() if key not in keys}


def span(number, attributes, **fields):
    """Span `number` of a run: they follow one another under one root."""
    place = {"trace_id": TRACE, "span_id": f"{number + 1:016x}", "parent_id": ROOT, "start": 10 * number + 10}
    return Span(**(place | {"name": "step", "attributes": attributes, "end": 10 * number + 15} | fields))


def gate(**settings):
    return Gate(load_settings(**settings))


def closed(*run, **settings):
    """The run's conversations with their texts, after its spans have come one at a time."""
    conversations = []
    one = Gate(load_settings(**settings), on_close=conversations.append)
    for number, each in enumerate(run):
        one.account(filter(None, [one.triage(each if isinstance(each, Span) else span(number, each))]))
    one.close_conversations()
    return conversations


def decisions(*run, **settings):
    triage = gate(**settings).triage
    steps = [triage(each if isinstance(each, Span) else span(number, each)) for number, each in enumerate(run)]
    return [step and step.decision for step in steps]


def last(*run, **settings):
    """The verdict and rule of the run's last span."""
    decision = decisions(*run, **settings)[-1]
    return decision and f"{decision.verdict} {decision.rule}"
