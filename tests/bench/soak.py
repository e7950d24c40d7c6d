"""A million spans through the processor and SQLite, with runs that never end among them. Memory must level off."""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import psutil
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import set_span_in_context

from otel_gate import GateSpanProcessor
from tests.spans import assistant, call, chat, result, tool, user

SPANS = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
SPANS_A_SECOND = float(sys.argv[2]) if len(sys.argv) > 2 else float("inf")
ALLOWED_GROWTH = 1.05  # from the peak of the third quarter to the peak of the last


def steps(number):
    request, found = call("get_parcel", id=f"P-{number}"), {"id": f"P-{number}", "kilograms": number % 30}
    history = [user(f"Weigh P-{number}."), assistant(request), result(found)]
    tokens = (1000 + number % 5000, 20)
    yield chat(request, history=history[:1], tokens=tokens) | {"gen_ai.response.id": f"a{number}"}
    yield tool("get_parcel", request["arguments"], found)
    yield chat(f"It weighs {number % 30} kg.", history=history, tokens=tokens) | {"gen_ai.response.id": f"b{number}"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        gate = GateSpanProcessor(queue=Path(folder) / "queue.db", meter_provider=MeterProvider())
        provider = TracerProvider()
        provider.add_span_processor(gate)
        tracer = provider.get_tracer("soak")
        endless = [tracer.start_span("daemon") for _ in range(10)]
        memory, sent, started = [], 0, time.monotonic()
        for number in itertools.count():
            # A third of the runs end, a third are abandoned, and a third join a run that goes on for ever.
            root = tracer.start_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"})
            parent = set_span_in_context(endless[number % 10] if number % 3 == 2 else root)
            for attributes in steps(number):
                tracer.start_span("step", parent, attributes=attributes).end()
            if number % 3 == 0:
                root.end()
            sent += 3 + (number % 3 == 0)
            if (ahead := started + sent / SPANS_A_SECOND - time.monotonic()) > 0:
                time.sleep(ahead)
            if sent >= (len(memory) + 1) * SPANS // 20:
                memory.append(psutil.Process().memory_info().rss / 1e6)
            if len(memory) == 20:
                break
        provider.shutdown()
    print(f"{sent:,} spans. MB at each twentieth:", *(f"{megabytes:.0f}" for megabytes in memory))
    print("Lost:", {labels["reason"]: count for labels, count in gate._gate.ledger.series("gate.jobs.lost")})
    sys.exit("memory is still growing" if max(memory[15:]) > ALLOWED_GROWTH * max(memory[10:15]) else 0)
