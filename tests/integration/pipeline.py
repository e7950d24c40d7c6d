"""A Collector on one of the shipped configs, with loopback endpoints around it."""

from contextlib import contextmanager
from types import SimpleNamespace

from tests.integration.backend import backend
from tests.integration.programs import ROOT, collector, free_port

CONFIGS = ROOT / "collector-config"


@contextmanager
def pipeline(folder, config, *overlays):
    """Yields the ports, and the spans that the backend and the evaluator get. No gate is started."""
    listening = {name: free_port() for name in ("grpc", "http", "gated", "metrics")}
    with backend() as traces, backend() as evaluator:
        ends = SimpleNamespace(**listening, gate=free_port(), backend=traces.spans, evaluator=evaluator.spans)
        ends.logs, ends.bodies = traces.logs, traces.bodies
        env = {f"LISTEN_{name.upper()}": f"127.0.0.1:{port}" for name, port in listening.items()}
        env |= {"BACKEND_ENDPOINT": traces.url, "EVALUATOR_ENDPOINT": evaluator.url, "GATE_ENDPOINT": url(ends.gate)}
        with collector(folder, CONFIGS / config, *overlays, ports=[ends.grpc, ends.http, ends.metrics], env=env):
            yield ends


def url(port):
    return f"http://127.0.0.1:{port}"
