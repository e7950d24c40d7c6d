"""Starts real programs on loopback for the length of a `with` block."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("TOOLS_DIR") or Path.home() / ".cache" / "otel-gate-tools")
# Below those that the system gives to connections and to servers on port 0, any of which could take ours first.
_PORTS = range(20_000, 32_000)
_PORTS_A_BLOCK = 100


def _bound(port):
    """A socket on this port, or None if it is taken."""
    claim = socket.socket()
    try:
        claim.bind(("127.0.0.1", port))
    except OSError:
        return claim.close()
    return claim


def _free_ports():
    """Test runs share a machine, so each keeps to blocks whose first port it holds until it exits."""
    with ExitStack() as claims:
        for first in _PORTS[::_PORTS_A_BLOCK]:
            if claim := _bound(first):
                claims.enter_context(claim)
                for port in range(first + 1, first + _PORTS_A_BLOCK):
                    if probe := _bound(port):
                        probe.close()
                        yield port


_ports, _ports_lock = _free_ports(), threading.Lock()


def free_port():
    """It stays free for the caller, even while its server is down."""
    with _ports_lock:
        return next(_ports)


def eventually(check, seconds=60, also=()):
    """Call `check` until it stops failing an assertion, or raising one of `also`, and return what it returns."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except (AssertionError, *also):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def environment(**variables):
    """This process's environment, less whatever could send a program's data or money elsewhere."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_") and "API_KEY" not in name}
    return kept | {name: str(value) for name, value in variables.items()}


@contextmanager
def running(folder, command, *, ports=(), env=None):
    """Run `command` in `folder`, wait until it listens on `ports`, and stop it with SIGTERM at the end."""
    log = folder / f"{Path(command[0]).name}-{time.monotonic_ns()}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment(**env or {}), stdout=output, stderr=output
        )
    process.log = log

    def listening(port):
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{log.read_text()}")
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", port)) == 0, f"nothing on port {port}:\n{log.read_text()}"

    try:
        for port in ports:
            eventually(lambda port=port: listening(port))
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def peak_memory(process):
    """The most bytes that it has held."""
    return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def collector(folder, *configs, ports=(), env=None):
    """The Collector, with `configs` (paths or dicts) merged in order."""
    # Its own metrics would take port 8888.
    configs = (*configs, {"service": {"telemetry": {"metrics": {"level": "none"}}}})
    flags = [f"--config=yaml:{json.dumps(c)}" if isinstance(c, dict) else f"--config={c}" for c in configs]
    return running(folder, ["otelcol-gate", *flags], ports=ports, env=env)


def gate(folder, port, *flags, env=None):
    """`otel-gate serve`, with OTLP/HTTP on `port`."""
    listen = ["--grpc", f"127.0.0.1:{free_port()}", "--http", f"127.0.0.1:{port}"]
    return running(folder, [sys.executable, "-m", "otel_gate", "serve", *listen, *flags], ports=[port], env=env)


@contextmanager
def prometheus(folder, config, version=3):
    """Prometheus 2 or 3 with `config` (a dict); yields a client for its API."""
    port = free_port()
    (folder / "prometheus.json").write_text(json.dumps(config))
    program = {2: ["prometheus"], 3: ["prometheus3", "--web.enable-otlp-receiver"]}[version]
    flags = ["--config.file=prometheus.json", f"--web.listen-address=127.0.0.1:{port}", "--storage.tsdb.path=tsdb"]
    with running(folder, [*program, *flags], ports=[port]):
        client = Prometheus(f"http://127.0.0.1:{port}")
        eventually(lambda: client.query("1"))
        yield client


def scraping(*ports):
    """A Prometheus config that reads these loopback ports every second."""
    targets = [f"127.0.0.1:{port}" for port in ports]
    job = {"job_name": "test", "honor_labels": True, "static_configs": [{"targets": targets}]}
    return {"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}


class Prometheus:
    def __init__(self, url):
        self.url = url

    def api(self, path, **parameters):
        try:
            with urlopen(f"{self.url}/api/v1/{path}?{urlencode(parameters)}", timeout=30) as response:
                return json.load(response)["data"]
        except HTTPError as error:
            raise AssertionError(f"{path} {parameters}: {error.read().decode()}") from error

    def query(self, expression, **parameters):
        return self.api("query", query=expression, **parameters)["result"]
