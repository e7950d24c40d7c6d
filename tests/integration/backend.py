"""A loopback OTLP/HTTP endpoint that keeps the spans it is sent."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/v1/traces"):
            is_packed = self.headers["Content-Encoding"] == "gzip"
            request = ExportTraceServiceRequest.FromString(gzip.decompress(body) if is_packed else body)
            for resource in request.resource_spans:
                self.server.spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        self.send_response(200)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def backend():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def verdict(span):
    return next((item.value.string_value for item in span.attributes if item.key == "gate.verdict"), None)
