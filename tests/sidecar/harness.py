"""A real `otel-gate serve` process, a next hop that records what reaches it, and requests to send."""

import gzip
import http.client
import json
import os
import re
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
from prometheus_client.parser import text_string_to_metric_families

from otel_gate.settings import Settings
from otel_gate.sidecar.protocol import PROTOBUF, SIGNALS, STATUS_DETAILS, TRACES
from otel_gate.store import open_queue
from tests.formats.samples import fill
from tests.integration.programs import eventually, running
from tests.store.helpers import entries

ANY_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
SERVE = [sys.executable, "-m", "otel_gate", "serve", *ANY_PORTS]
JSON = {"Content-Type": "application/json"}


@contextmanager
def sidecar(folder, *flags, env=None, ca=None):
    """Later flags override the defaults: any free ports, and a queue in `folder`."""
    with running(folder, [*SERVE, "--queue", folder / "queue.db", *flags], env=env) as process:
        yield Sidecar(process, folder / "queue.db", ca)


def refused_start(folder, *flags):
    """What `serve` says when it will not start."""
    command = [*SERVE, "--queue", "none", *map(str, flags)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr
    return done.stderr


class Sidecar:
    def __init__(self, process, queue_path, ca):
        self.process, self.queue_path, self.ca = process, queue_path, ca
        self.grpc, self.http = eventually(self._addresses)

    def _addresses(self):
        if self.process.poll() is not None:
            raise RuntimeError(self.log)
        found = re.search(r"listening on grpcs?://(\S+) and https?://(\S+),", self.log)
        assert found, self.log
        return found.groups()

    @property
    def log(self):
        return self.process.log.read_text()

    def connect(self, timeout=60):
        if self.ca:
            context = ssl.create_default_context(cafile=self.ca)
            return http.client.HTTPSConnection(self.http, timeout=timeout, context=context)
        return http.client.HTTPConnection(self.http, timeout=timeout)

    def post(self, body, headers=None, path="/v1/traces", method="POST", timeout=60):
        connection = self.connect(timeout)
        try:
            connection.request(method, path, serialized(body), {"Content-Type": PROTOBUF} | (headers or {}))
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, body=response.read())
        finally:
            connection.close()

    def get(self, path, headers=None):
        return self.post(None, headers, path, "GET")

    def call(self, body, signal=TRACES, **options):
        """Export over gRPC. Raises grpc.RpcError."""
        with grpc.insecure_channel(self.grpc) as channel:
            export = channel.unary_unary(f"/{signal.service}/Export", response_deserializer=signal.response.FromString)
            return export(serialized(body), **{"timeout": 60} | options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def queue(self):
        return open_queue(Settings(queue=str(self.queue_path)))

    def queued(self):
        """The span id of each job."""
        with self.queue() as queue:
            return [entry.span_id for entry in entries(queue)]

    def charged(self):
        with self.queue() as queue:
            return queue.balance(3600).production


class NextHop:
    """OTLP over HTTP and gRPC. It gives `answers` in turn and then accepts; it answers only while `open` is set."""

    def __init__(self):
        self.arrivals, self.accepted, self.answers, self.open = [], [], [], threading.Event()
        self.open.set()

    def reset(self):
        self.open.set()
        for seen in (self.arrivals, self.accepted, self.answers):
            seen.clear()

    def receive(self, path, headers, body):
        arrival = SimpleNamespace(path=path, headers={key.lower(): value for key, value in headers}, body=body)
        self.arrivals.append(arrival)
        self.open.wait()
        if self.answers:
            return self.answers.pop(0)
        self.accepted.append(arrival)
        return {}

    @property
    def requests(self):
        return [TRACES.parse(each.body) for each in self.accepted if "trace" in each.path]

    @property
    def spans(self):
        return [span for request in self.requests for span in spans_in(request)]


@contextmanager
def next_hop(certificate=None, http_port=0, grpc_port=0):
    hop = NextHop()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            answer = hop.receive(self.path, self.headers.items(), body)
            self.send_response(answer.get("status", 200))
            for name, value in ({"Content-Type": PROTOBUF} | answer.get("headers", {})).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(serialized(answer.get("body", b"")))

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *_):
            """Tests hang up on it on purpose."""

    def handler(signal):
        def export(body, context):
            answer = hop.receive(signal.service, context.invocation_metadata(), body)
            if "details" in answer:
                context.set_trailing_metadata([(STATUS_DETAILS, serialized(answer["details"]))])
            if "code" in answer:
                context.abort(answer["code"], "secret detail")
            return serialized(answer.get("body", b""))

        methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
        return grpc.method_handlers_generic_handler(signal.service, methods)

    over_http = Server(("127.0.0.1", http_port), Handler)
    over_grpc = grpc.server(ThreadPoolExecutor(8), list(map(handler, SIGNALS)))
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        certificate.configure_cert(context)
        over_http.socket = context.wrap_socket(over_http.socket, server_side=True)
        pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
        grpc_port = over_grpc.add_secure_port(f"127.0.0.1:{grpc_port}", grpc.ssl_server_credentials([pair]))
    else:
        grpc_port = over_grpc.add_insecure_port(f"127.0.0.1:{grpc_port}")
    secure = "s" if certificate else ""
    hop.urls = {
        "http": f"http{secure}://127.0.0.1:{over_http.server_port}",
        "grpc": f"grpc{secure}://127.0.0.1:{grpc_port}",
    }
    threading.Thread(target=over_http.serve_forever, args=[0.02], daemon=True).start()
    over_grpc.start()
    try:
        yield hop
    finally:
        hop.open.set()
        over_http.shutdown()
        over_http.server_close()
        over_grpc.stop(None).wait()


def serialized(body):
    return body.SerializeToString() if hasattr(body, "SerializeToString") else body


def answer(text="Your order ships on Monday.", usd=0.25):
    """The attributes of a model's final answer, which is UNCERTAIN."""
    question = [{"role": "user", "parts": [{"type": "text", "content": "When will my order ship?"}]}]
    output = [{"role": "assistant", "parts": [{"type": "text", "content": text}], "finish_reason": "stop"}]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.input.messages": json.dumps(question),
        "gen_ai.output.messages": json.dumps(output),
        "gate.cost": usd,
    }


def tool_call(result='{"status": "packed"}'):
    """The attributes of a tool call, which is OK with this result."""
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "get_order",
        "gen_ai.tool.call.arguments": '{"id": 7}',
        "gen_ai.tool.call.result": result,
    }


def batch(*attribute_sets, one_run=False):
    """A request with a new span for each set of attributes."""
    request, trace_id = TRACES.request(), os.urandom(16)
    group = request.resource_spans.add()
    fill(group.resource.attributes.add(key="service.name").value, "shop")
    spans = group.scope_spans.add().spans
    for number, attributes in enumerate(attribute_sets):
        span = spans.add(
            trace_id=trace_id if one_run else os.urandom(16),
            span_id=os.urandom(8),
            name="step",
            start_time_unix_nano=1_790_000_000 * 10**9 + number * 10,
            end_time_unix_nano=1_790_000_000 * 10**9 + number * 10 + 5,
        )
        for key, value in attributes.items():
            fill(span.attributes.add(key=key).value, value)
    return request


def spans_in(request):
    return [span for group in request.resource_spans for scoped in group.scope_spans for span in scoped.spans]


def ids(request):
    return [span.span_id.hex() for span in spans_in(request)]


def tags(span):
    """The attributes that the gate adds."""
    ours = [pair for pair in span.attributes if pair.key in ("gate.verdict", "gate.rule", "gate.reason", "gate.risk")]
    assert len({pair.key for pair in ours}) == len(ours)
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in ours}


def verdicts(spans):
    return [tags(span).get("gate.verdict") for span in spans]
