"""The processor under real gunicorn."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.request import urlopen

import pytest

from tests.integration.programs import free_port
from tests.processor.service import jobs_in

APP = """
import os
from opentelemetry import trace
import otel_gate

otel_gate.install(queue="queue.db")

def app(environ, start_response):
    with trace.get_tracer("app").start_as_current_span("step") as span:
        otel_gate.declare(output={"draft": "Hello"}, cost=1)
    start_response("200 OK", [])
    return [f"{span.context.span_id:016x} {span.attributes['gate.verdict']}".encode()]
"""
PATCH = "from gevent import monkey; monkey.patch_all()\n"
SERVERS = {
    "sync": ("", []),
    "sync, preloaded": ("", ["--preload"]),
    "threads, preloaded": ("", ["--preload", "--threads", "4"]),
    "gevent": ("", ["--worker-class", "gevent"]),
    "gevent, preloaded": ("", ["--preload", "--worker-class", "gevent"]),
    "gevent, patched then preloaded": (PATCH, ["--preload", "--worker-class", "gevent"]),
}


@pytest.mark.parametrize("server", SERVERS)
def test_every_workers_jobs_arrive_once_and_a_locked_queue_holds_up_no_request(server, tmp_path):
    prelude, options = SERVERS[server]
    (tmp_path / "app.py").write_text(prelude + APP)
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "--workers", "3", "--bind", address, *options, "app:app"]
    environment = os.environ | {"HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as gunicorn:
        try:

            def ask(_=None):
                with urlopen(f"http://{address}", timeout=30) as response:
                    return response.read().decode()

            answers = [eventually(ask)]
            eventually(lambda: jobs_in(tmp_path / "queue.db")[0])
            with closing(sqlite3.connect(tmp_path / "queue.db", timeout=30)) as lock, ThreadPoolExecutor(8) as pool:
                lock.execute("BEGIN IMMEDIATE")
                for _ in range(4):  # long enough for every worker to meet the lock
                    answers += pool.map(ask, range(50))
                    time.sleep(0.3)
        finally:
            gunicorn.send_signal(signal.SIGTERM)
            log = gunicorn.communicate(timeout=90)[1]
    assert sorted(answers) == sorted(f"{job.span_id} UNCERTAIN" for job in jobs_in(tmp_path / "queue.db"))
    assert "Traceback" not in log, log


def eventually(attempt):
    for _ in range(300):
        try:
            return attempt()
        except Exception:
            time.sleep(0.1)
    return attempt()
