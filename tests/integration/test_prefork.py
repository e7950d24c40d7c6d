"""The processor under real gunicorn."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.error import URLError
from urllib.request import urlopen

import psycopg
import pytest

from otel_gate.store import QueueError
from tests.integration.programs import eventually, free_port
from tests.processor.service import jobs_in

APP = """
import os
from opentelemetry import trace
import otel_gate

otel_gate.install()

def app(environ, start_response):
    with trace.get_tracer("app").start_as_current_span("step") as span:
        otel_gate.declare(output={"draft": "Hello"}, cost=1)
    start_response("200 OK", [])
    return [f"{span.context.span_id:016x} {span.attributes['gate.verdict']}".encode()]
"""
CONFIG = """
def post_worker_init(worker):
    open(f"{worker.pid}.ready", "w").close()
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


@contextmanager
def locked(location):
    if "://" in location:
        with psycopg.connect(location) as db:
            db.execute("LOCK otel_gate.counted_steps")
            yield
    else:
        with closing(sqlite3.connect(location, timeout=30)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield


@pytest.mark.parametrize("server", SERVERS)
def test_every_workers_jobs_arrive_once_and_a_locked_queue_holds_up_no_request(server, location, tmp_path):
    prelude, options = SERVERS[server]
    (tmp_path / "app.py").write_text(prelude + APP)
    (tmp_path / "gunicorn.conf.py").write_text(CONFIG)
    address = f"127.0.0.1:{free_port()}"
    command = [sys.executable, "-m", "gunicorn", "--workers", "3", "--bind", address, *options, "app:app"]
    environment = os.environ | {"HOME": str(tmp_path), "OTEL_GATE_QUEUE": location}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as gunicorn:
        try:

            def ask(_=None):
                with urlopen(f"http://{address}", timeout=30) as response:
                    return response.read().decode()

            def has_started():
                """A worker that is still starting would take no request, and can miss the signal to stop."""
                assert len(list(tmp_path.glob("*.ready"))) == 3
                assert jobs_in(location)

            answers = [eventually(ask, also=[URLError])]
            eventually(has_started, also=[QueueError])
            with locked(location), ThreadPoolExecutor(8) as pool:
                for _ in range(4):  # long enough for every worker to meet the lock
                    answers += pool.map(ask, range(50))
                    time.sleep(0.3)
        finally:
            gunicorn.send_signal(signal.SIGTERM)
            log = gunicorn.communicate(timeout=90)[1]
    assert sorted(answers) == sorted(f"{job.span_id} UNCERTAIN" for job in jobs_in(location))
    assert "Traceback" not in log, log


GEVENT_HOSTS = {"patched first": PATCH, "psycopg first": f"import psycopg\n{PATCH}"}


@pytest.mark.parametrize("host", GEVENT_HOSTS)
def test_under_gevent_a_write_that_waits_stalls_no_greenlet_and_goes_on_in_no_child(host, postgres):
    program = """
import os, sys, time
import psycopg
from tests.processor.service import Service
from tests.spans import chat

with Service(queue=sys.argv[1]) as service, psycopg.connect(sys.argv[1]) as other:
    assert service.gate.force_flush()
    other.execute("LOCK otel_gate.counted_steps")
    service.play(chat("3 kg"))
    while not (waiting := other.execute("SELECT pid FROM pg_locks WHERE NOT granted").fetchone()):
        time.sleep(0.01)
    if not (child := os.fork()):
        service.play(chat("4 kg"))
        os._exit(not service.gate.force_flush())
    other.rollback()
    monkey.get_original("time", "sleep")(1)  # only the child's greenlets are awake when the reply comes
    assert os.waitpid(child, 0)[1] == 0 and service.gate.force_flush()
    assert other.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", waiting).fetchone()
"""
    command = [sys.executable, "-c", GEVENT_HOSTS[host] + program, postgres.url()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, len(jobs_in(postgres.url()))) == (0, "", 2), done.stderr
