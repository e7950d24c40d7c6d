"""A service with known traffic, configured by OTEL_* variables: traffic.py DOOR RUNS INPUT_TOKENS [stay]

DOOR is plain (no gate in this process), processor or install. With `stay`, it waits for SIGTERM after its runs.
"""

import json
import signal
import sys
import uuid

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

OUTPUT_TOKENS = 100
PRICES = {"house-model": {"input": 2, "output": 10}}
VERDICTS_A_RUN = {"OK": 2, "BAD": 1, "UNCERTAIN": 2, None: 1}
SPANS_A_RUN = sum(VERDICTS_A_RUN.values())


def cost_of_run(input_tokens):
    """Two priced calls, at PRICES."""
    return 2 * (input_tokens * 2 + OUTPUT_TOKENS * 10) / 1e6


def command(*arguments):
    return [sys.executable, "-P", __file__, *map(str, arguments)]


def play(tracer, input_tokens):
    order = f"ORD-{uuid.uuid4().hex[:8]}"  # or the judge would answer every run but the first from its cache
    question = {"role": "user", "parts": [{"type": "text", "content": f"Where is order {order}?"}]}
    arguments, history = {"order_id": order}, [question]

    def chat(model, *parts):
        reply = {"role": "assistant", "parts": parts, "finish_reason": "stop"}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([reply]),
            "gen_ai.usage.input_tokens": input_tokens,
            "gen_ai.usage.output_tokens": OUTPUT_TOKENS,
        }
        tracer.start_span(f"chat {model}", attributes=attributes).end()
        history.append(reply)

    def tool(name, result):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": f"{name}-{order}",
            "gen_ai.tool.call.arguments": json.dumps(arguments),
        }
        span = tracer.start_span(f"execute_tool {name}", attributes=attributes)
        if result:
            span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
        else:
            span.set_status(trace.StatusCode.ERROR, "timed out")
        span.end()

    with tracer.start_as_current_span("POST /support"):
        calls = [
            {"type": "tool_call", "id": f"{name}-{order}", "name": name, "arguments": arguments}
            for name in ("get_order", "get_tracking")
        ]
        chat("house-model", *calls)
        tool("get_order", {"order_id": order, "state": "shipped"})
        tool("get_tracking", None)
        chat("model-with-no-price", {"type": "text", "content": f"Order {order} is probably on its way."})
        chat("house-model", {"type": "text", "content": f"Order {order} has shipped and arrives on Friday."})


def main(door, runs, input_tokens, stay=None):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    if door == "processor":
        from otel_gate import GateSpanProcessor

        meters = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
        provider.add_span_processor(GateSpanProcessor(meter_provider=meters))
    elif door == "install":
        import otel_gate

        trace.set_tracer_provider(provider)
        otel_gate.install()
    for _ in range(int(runs)):
        play(provider.get_tracer("traffic"), int(input_tokens))
    provider.force_flush()
    if stay:
        signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
