"""A service whose queue fails under it keeps exporting tagged spans, says why once, and catches up."""

import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from tests.integration.postgres_server import PostgresServer
from tests.processor.service import Service, jobs_in, transcripts_in
from tests.spans import chat

ANSWER = chat("It weighs 3 kg.")


def outage(service, caplog):
    for _ in range(3):
        service.play(ANSWER)
        assert service.gate.force_flush() is False
    assert caplog.text.count("cannot be written") == 1


def catches_up_by_itself(queue, jobs):
    for _ in range(600):
        if len(jobs_in(queue)) == jobs:
            return True
        time.sleep(0.1)
    return False


def test_postgres_is_killed_and_restarted(postgres, caplog):
    with Service(queue=postgres.url()) as service:
        service.play(ANSWER)
        assert service.gate.force_flush()
        postgres.kill()
        service.play(ANSWER)
        service.gate.force_flush()  # the first failure may be a reset, and the later ones a refusal
        caplog.clear()
        for _ in range(3):
            service.play(ANSWER)
            assert service.gate.force_flush() is False
        assert caplog.text.count("cannot be written") <= 1
        postgres.start()
        assert catches_up_by_itself(postgres.url(), 5)
    assert (len(service.tags), service.metric("gate.jobs.lost")) == (5, None)


def test_postgres_is_unreachable_from_the_start(caplog):
    server = PostgresServer()
    with Service(queue=server.url()) as service:
        outage(service, caplog)
        with server:
            assert service.gate.force_flush()
            assert len(jobs_in(server.url())) == len(service.tags) == 3
            service.gate.shutdown()
    assert "hunter2" not in caplog.text


def test_a_frozen_postgres_holds_up_no_span_metric_or_fork(postgres):
    service = """
import os, sys
from tests.processor.service import Service
from tests.spans import chat
with Service(queue=sys.argv[1]) as service:
    assert service.gate.force_flush()
    input("ready")
    service.play(*[chat("3 kg")] * 50)
    assert not service.gate.force_flush(1000)
    os.waitpid(os.fork() or os._exit(0), 0)
    input(f"{len(service.tags)} {service.metric('gate.steps')}")
"""
    command, pipe = [sys.executable, "-c", service, postgres.url()], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0) as host:
        assert host.stdout.read(5) == b"ready"
        with postgres.frozen():
            host.stdin.write(b"\n")
            assert host.stdout.read(5) == b"50 50"
        log = host.communicate(b"\n")[1]
    assert (host.returncode, log) == (0, b"")  # it went on without waiting for the connection to time out
    assert len(jobs_in(postgres.url())) == 50


def test_the_file_is_locked_by_another_process(tmp_path, caplog):
    queue = tmp_path / "queue.db"
    hold = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('BEGIN IMMEDIATE'); print(); input()"
    with Service(queue=queue) as service:
        assert service.gate.force_flush()
        with subprocess.Popen(
            [sys.executable, "-uc", hold, queue], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as other:
            other.stdout.readline()
            outage(service, caplog)
            other.communicate(b"\n")
        assert catches_up_by_itself(queue, 3)


def test_the_disk_fills_and_is_freed(tmp_path):
    """A limit on file size stands in for the disk."""
    service = """
import logging, resource, signal, sys
from tests.processor.service import Service
from tests.spans import chat
logging.basicConfig()
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
with Service(queue=sys.argv[1]) as service:
    assert service.gate.force_flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1))
    for turn in range(3):
        service.play(*[chat(f"{turn} {number}" + " word" * 1000) for number in range(100)])
        assert not service.gate.force_flush()
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
assert len(service.tags) == 300
"""
    done = subprocess.run([sys.executable, "-c", service, tmp_path / "queue.db"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("cannot be written")) == (0, 1), done.stderr
    assert len(jobs_in(tmp_path / "queue.db")) == 300


def test_a_killed_service_loses_only_what_it_had_not_flushed(tmp_path):
    service = """
import os, sys
from tests.processor.service import Service
from tests.spans import chat
service = Service(queue=sys.argv[1])
service.play(*[chat("3 kg")] * 50)
assert service.gate.force_flush()
service.play(*[chat("4 kg")] * 50)
os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", service, tmp_path / "queue.db"]).returncode == -9
    assert sum(texts.count("3 kg") for texts in transcripts_in(tmp_path / "queue.db")) == 50
    with closing(sqlite3.connect(tmp_path / "queue.db")) as queue:
        assert queue.execute("PRAGMA integrity_check").fetchone() == ("ok",)
