"""A service whose OpenAI and Anthropic SDKs are instrumented. Prints the spans and steps that each stage leaves."""

import asyncio
import json
import sys

import anthropic
import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_gate import GateSpanProcessor
from otel_gate.judge import Judge
from otel_gate.judge.untraced import untraced
from tests.judge.examples import QUESTIONS, STATE

HELLO = [{"role": "user", "content": "Hello"}]


def own_calls():
    openai.OpenAI().chat.completions.create(model="gpt-6-luna", messages=HELLO)
    anthropic.Anthropic().messages.create(model="claude-haiku-5-5", messages=HELLO, max_tokens=5)


def judge_calls():
    for name in ("openai", "openai-decisions", "anthropic", "jev"):
        Judge(name).ask(STATE, QUESTIONS)
        asyncio.run(Judge(name).ask_async(STATE, QUESTIONS))
    Judge("anthropic").explain(STATE, "Why?")


def calls_that_ignore_suppression():
    with untraced():
        own_calls()


def main():
    exporter, provider, left = InMemorySpanExporter(), TracerProvider(ALWAYS_ON), {}
    provider.add_span_processor(GateSpanProcessor(queue=None))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    OpenAIInstrumentor().instrument()
    for stage in (judge_calls, calls_that_ignore_suppression, own_calls):
        with provider.get_tracer("service").start_as_current_span("request"):
            stage()
            spans = exporter.get_finished_spans()
        left[stage.__name__] = [(f"{s.context.trace_id:032x}", s.attributes.get("gate.verdict")) for s in spans]
        exporter.clear()
    json.dump(left, sys.stdout)


if __name__ == "__main__":
    main()
