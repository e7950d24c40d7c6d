"""Spans per CPU-second and peak memory of `otel-gate serve`, beside a Collector that sets verdicts by stateless rules.

    python -m tests.bench.sidecar [FILE...]      # OTLP/JSON lines; by default the captured runs in tests/data

Both receive the same requests and answer only after the next hop has. The gate also commits its jobs to SQLite.
In a service's mix, each agent span comes with nine HTTP, database and cache spans of the same trace. Each case is run
with both forwarding gzip, their default, and with neither compressing.
"""

import gzip
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import psutil

from otel_gate.dialects.conversation import CONVERSATION_KEYS
from otel_gate.formats.transcode import json_to_protobuf
from otel_gate.sidecar.protocol import TRACES
from tests.formats.samples import fill
from tests.integration.programs import TOOLS, collector, free_port, peak_memory
from tests.sidecar.harness import next_hop, sidecar, spans_in, tags

# Other spans for each agent span, spans a request, and spans in all.
CASES = [(9, 512, 100_000), (9, 5120, 100_000), (0, 512, 20_000), (0, 5120, 20_000), (0, 8, 5_000)]
MAX_BYTES = 200 << 20
SENDERS = 4
HOUR = 3600 * 10**9
OUTPUTS = (
    "gen_ai.tool.call.result",
    "gen_ai.output.messages",
    "output.value",
    "traceloop.entity.output",
    "gcp.vertex.agent.tool_response",
    "gcp.vertex.agent.llm_response",
    "ai.toolCall.result",
    "ai.response.text",
)
RULES = [
    *(f'set(span.cache["text"], span.attributes["{key}"]) where span.attributes["{key}"] != nil' for key in OUTPUTS),
    'set(span.attributes["gate.verdict"], "UNCERTAIN") where span.cache["text"] != nil',
    'set(span.cache["out"], ParseJSON(span.cache["text"])) where span.cache["text"] != nil',
    'set(span.attributes["gate.verdict"], "OK") where IsMap(span.cache["out"]) and span.cache["out"]["error"] == nil',
    'set(span.attributes["gate.verdict"], "BAD") where IsMap(span.cache["out"]) and span.cache["out"]["error"] != nil',
    'set(span.attributes["gate.verdict"], "BAD") where span.cache["text"] == "" or span.status.code == 2',
]


def other_span(number):
    """The scope, name and attributes that the stock instrumentations give."""
    item = int.from_bytes(os.urandom(3))
    peer = {"server.address": f"10.0.{item % 7}.{item % 251}", "server.port": 443}
    http = {"http.request.method": "GET", "http.response.status_code": 200, "network.protocol.version": "1.1", **peer}
    served = {"http.route": "/orders/{id}", "url.path": f"/orders/{item}", "url.scheme": "https"}
    browser = {"client.address": "203.0.113.9", "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}
    query = f"SELECT id, status, total, created_at FROM orders WHERE customer_id = $1 LIMIT {item % 50}"
    return [
        ("fastapi", "GET /orders/{id}", http | served | browser),
        ("httpx", "GET", http | {"url.full": f"https://stock.example.com/v2/items/{item}?fields=price,count"}),
        ("psycopg", "SELECT", {"db.system.name": "postgresql", "db.namespace": "shop", "db.query.text": query, **peer}),
        ("redis", "GET", {"db.system.name": "redis", "db.query.text": "GET ?", **peer}),
    ][number % 4]


def with_others(request, count):
    group, (step, *_) = request.resource_spans[0], spans_in(request)
    for number in range(count):
        scope, name, attributes = other_span(number)
        span = group.scope_spans.add(scope={"name": f"opentelemetry.instrumentation.{scope}"}).spans.add(
            trace_id=step.trace_id, span_id=os.urandom(8), parent_span_id=step.span_id, name=name, kind=3, flags=256
        )
        span.start_time_unix_nano, span.end_time_unix_nano = step.start_time_unix_nano, step.end_time_unix_nano
        for key, value in attributes.items():
            fill(span.attributes.add(key=key).value, value)
    return request


def requests(files, others, size, total):
    """About `size` spans a request. The runs repeat under new ids and times, or the gate would know them again."""
    lines = [line for file in files for line in read_lines(file)]
    captured = [
        with_others(TRACES.request.FromString(json_to_protobuf(line, TRACES.request)), others) for line in lines
    ]
    made, request, count, sent = [], TRACES.request(), 0, 0
    while True:
        salt = int.from_bytes(os.urandom(8))
        for each in captured:
            for span in spans_in(each):
                for field in ("trace_id", "span_id", "parent_span_id"):
                    if old := getattr(span, field):
                        setattr(span, field, (int.from_bytes(old) ^ salt).to_bytes(len(old)))
                for pair in span.attributes:
                    if pair.key in CONVERSATION_KEYS:  # or a few conversations would grow without end
                        pair.value.string_value = f"{hash((pair.value.string_value, salt)) % 2**64:x}"
                span.start_time_unix_nano += HOUR
                span.end_time_unix_nano += HOUR
                count += 1
            append(request, each)
            if count - sent >= size:
                made.append((request.SerializeToString(), count - sent))
                request, sent = TRACES.request(), count
                if count >= total or sum(len(body) for body, _ in made) > MAX_BYTES:
                    return made


def read_lines(file):
    return (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()).splitlines()


def append(request, addition):
    """Group spans by resource and scope, as an SDK does."""
    for group in addition.resource_spans:
        if not request.resource_spans or request.resource_spans[-1].resource != group.resource:
            request.resource_spans.add(resource=group.resource)
        scopes = request.resource_spans[-1].scope_spans
        for scoped in group.scope_spans:
            same = next((each for each in scopes if each.scope == scoped.scope), None) or scopes.add(scope=scoped.scope)
            same.spans.extend(scoped.spans)


@contextmanager
def our_gate(folder, hop, compression):
    with sidecar(folder, "--forward", hop.urls["http"], "--forward-compression", compression) as gate:
        yield gate.process, gate.grpc


@contextmanager
def the_collector(folder, hop, compression):
    port = free_port()
    exporter = {"endpoint": hop.urls["http"], "compression": compression, "sending_queue": {"enabled": False}}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": f"127.0.0.1:{port}", "max_recv_msg_size_mib": 64}}}},
        "processors": {"transform": {"error_mode": "silent", "trace_statements": RULES}},
        "exporters": {"otlp_http": exporter},
        "service": {
            "pipelines": {"traces": {"receivers": ["otlp"], "processors": ["transform"], "exporters": ["otlp_http"]}}
        },
    }
    with collector(folder, config, ports=[port]) as process:
        yield process, f"127.0.0.1:{port}"


def measure(start, load, compression):
    """Spans per CPU-second and peak resident MB. The first request warms the program up, and is not counted."""
    with (
        tempfile.TemporaryDirectory() as folder,
        next_hop() as hop,
        start(Path(folder), hop, compression) as (process, address),
    ):
        watched = psutil.Process(process.pid)
        with grpc.insecure_channel(address) as channel, ThreadPoolExecutor(SENDERS) as senders:
            export = channel.unary_unary(f"/{TRACES.service}/Export")
            export(load[0][0])
            before = sum(watched.cpu_times()[:2])
            large = len(load[0][0]) > 24 << 20  # several at once would rightly meet back-pressure
            list((map if large else senders.map)(export, [body for body, _ in load[1:]]))
            seconds = sum(watched.cpu_times()[:2]) - before
        peak = peak_memory(process)
        assert len(hop.accepted) == len(load)
        assert any(map(tags, spans_in(TRACES.parse(hop.accepted[-1].body))))
    return sum(count for _, count in load[1:]) / seconds, peak / 2**20


def main():
    files = list(map(Path, sys.argv[1:])) or sorted(Path(__file__).parents[1].glob("data/frameworks/*/*.jsonl"))
    os.environ["PATH"] += os.pathsep + str(TOOLS / "bin")
    print("spans   a request  KB a span  forwarded  gate spans/CPU-s  Collector  ratio  gate MB  Collector MB")
    for others, size, total in CASES:
        load = requests(files, others, size, total)
        spans = sum(count for _, count in load)
        kilobytes = sum(len(body) for body, _ in load) / spans / 1000
        for compression in ("gzip", "none"):
            ours, our_memory = measure(our_gate, load, compression)
            theirs, their_memory = measure(the_collector, load, compression)
            print(
                f"{'mixed' if others else 'agent':6}  {spans // len(load):9}  {kilobytes:9.1f}  {compression:>9}"
                f"  {ours:16,.0f}  {theirs:9,.0f}  {ours / theirs:5.2f}  {our_memory:7.0f}  {their_memory:12.0f}"
            )


if __name__ == "__main__":
    main()
