"""Plays the errand through the official instrumentation. Its argument is install, install-with-logs or export."""

import sys

import openai
from opentelemetry import trace
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import otel_gate

door, calls = sys.argv[1], int(sys.argv[2])
if door != "export":
    otel_gate.install()
trace.set_tracer_provider(spans := TracerProvider())
spans.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
if door != "install":
    set_logger_provider(logs := LoggerProvider())
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
OpenAIInstrumentor().instrument()

client = openai.OpenAI()
messages = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": "Refund order 7."}]
with trace.get_tracer("agent").start_as_current_span("request"):
    for _ in range(calls):
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls or ():
            messages.append({"role": "tool", "tool_call_id": call.id, "content": f"{call.function.name} worked"})
        if not reply.tool_calls:
            messages.append({"role": "user", "content": "Go on."})
