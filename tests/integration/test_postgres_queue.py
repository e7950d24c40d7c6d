"""The contract, and what only a server can do to a queue."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import trustme

from otel_gate.model.conversation import Label
from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue, search
from otel_gate.store import postgres as engine
from otel_gate.store.budget import Balance
from otel_gate.store.labels import set_labels
from otel_gate.store.migrations import FORMAT
from otel_gate.store.search import Filter
from tests.integration.postgres_server import PASSWORD, PostgresServer
from tests.store.contract import QueueContract
from tests.store.deliveries import OutboxContract
from tests.store.helpers import batch, charge, ending, home, job, lease_requests, numbers, result, run, states, step_id
from tests.store.logged import LogsContract
from tests.store.people import PeopleContract, everything_in, find
from tests.store.searching import SearchContract


@pytest.fixture(scope="module")
def server():
    with PostgresServer(tls=True, fsync="off") as server:
        yield server


@pytest.fixture
def location(server):
    return server.new_database()


@pytest.fixture
def as_clerk(server, location):
    """The same database, for a role that may only connect to it."""
    server.execute(f"CREATE ROLE clerk LOGIN PASSWORD '{PASSWORD}'")
    yield location.replace("//gate:", "//clerk:")
    server.execute("DROP OWNED BY clerk CASCADE; DROP ROLE clerk", location)


class TestContract(QueueContract, SearchContract, OutboxContract, PeopleContract, LogsContract):
    @pytest.fixture
    def location(self, server):
        return server.new_database()


def connect(url):
    return open_queue(Settings(queue=url))


def refusal(url):
    with pytest.raises(QueueError) as caught:
        connect(url)
    assert "hunter2" not in str(caught.value)
    return str(caught.value)


# Outages


@pytest.mark.parametrize("synchronous_commit", ["on", "off"])
def test_a_killed_server_comes_back_with_its_jobs_leases_and_ledger(synchronous_commit, caplog):
    with (
        PostgresServer(synchronous_commit=synchronous_commit, wal_writer_delay="10s") as server,
        connect(server.url()) as queue,
    ):
        queue.put(batch([job(1), job(2)], [charge(1, 8)]))
        queue.lease("t", lease_requests([1], 1))
        server.kill()
        with pytest.raises(QueueError, match="unreachable"):
            queue.put(batch([job(3)]))
        server.start()
        queue.put(batch([job(2), job(3)], [charge(1, 8)]))
        assert queue.settle([ending(1, "t", 1, result())]) == [True]
        assert (states(queue), queue.balance(3600)) == ({"done": 1, "queued": 2}, Balance(8, 1, 0))
    assert not caplog.text


def test_a_connection_that_was_closed_while_idle_costs_no_error(server, location):
    with connect(location) as queue:
        server.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname LIKE 'queue%'")
        queue.put(batch([job(1)]))
        assert numbers(queue) == [1]


def test_a_frozen_server_is_given_up_on_and_used_again_when_it_wakes(postgres, monkeypatch):
    with connect(postgres.url() + "?connect_timeout=2") as queue:
        with postgres.frozen(), monkeypatch.context() as patch:
            patch.setattr(engine.Connection, "reply_seconds", 0.5)
            for _ in ("the open connection", "a new one"):
                with pytest.raises(QueueError, match=r"is unreachable .*timeout"):
                    queue.put(batch([job(1)]))
        queue.put(batch([job(1)]))
        assert numbers(queue) == [1]


FROZEN_CLIENT = """
import os, signal, sys
from otel_gate.store import postgres
postgres._SETTINGS = postgres._SETTINGS.replace("30s", "3s")

def work(tx):
    tx.lock("budget")
    if sys.argv[2] == "in a long reply":
        tx._db.pgconn.send_query(b"SELECT repeat('x', 1000) FROM generate_series(1, 50000)")
    if sys.argv[2] == "in a long statement":
        tx._db.pgconn.send_query_params(b"SELECT length($1)", [b"x" * 50_000_000])
    os.kill(os.getpid(), signal.SIGSTOP)

postgres.PostgresDatabase(sys.argv[1], "write").write(work)
"""


@pytest.mark.parametrize("when", ["between statements", "in a long reply", "in a long statement"])
def test_a_client_that_freezes_in_a_transaction_loses_its_locks(when, location, monkeypatch):
    monkeypatch.setattr(engine, "_END_HUNG", engine._END_HUNG.replace("30s", "3s"))
    with connect(location) as queue, subprocess.Popen([sys.executable, "-c", FROZEN_CLIENT, location, when]) as client:
        try:
            assert os.WSTOPSIG(os.waitpid(client.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
            try:
                queue.lease("t", [])
            except QueueError as error:
                assert "is locked by another process" in str(error)
                queue.lease("t", [])
        finally:
            client.kill()


def test_a_child_neither_uses_nor_closes_its_parents_connection(location):
    program = """
import os, sys
from otel_gate.store.postgres import PostgresDatabase
database = PostgresDatabase(sys.argv[1], "create")
def backend():
    return database.write(lambda tx: tx.column("SELECT pg_backend_pid()"))
own = backend()
for action in (lambda: None, database.close, backend):
    if not (child := os.fork()):
        sys.exit(action() == own)
    assert (os.waitpid(child, 0)[1], backend()) == (0, own)
"""
    subprocess.run([sys.executable, "-c", program, location], check=True)


FORKING_HOST = """
import os, signal, sys, threading, time
from otel_gate.store import postgres_connection
from otel_gate.store.postgres import PostgresDatabase

url, authority, pipe, during, call = sys.argv[1:]
os.mkfifo(pipe)
forking, is_released = threading.Event(), False
os.register_at_fork(before=forking.set)

def reads_the_pipe():
    open(pipe).read()
    yield from ()

def work():
    if during == "the handshake":  # OpenSSL reads the certificate
        PostgresDatabase(url.replace(authority, pipe), "create")
    else:
        PostgresDatabase(url, "create").read(lambda tx: tx._db.wait(reads_the_pipe()))

def release():
    global is_released
    forking.wait()
    time.sleep(0.3)  # for a fork that does not wait to get ahead
    is_released = True
    with writing:
        writing.write(open(authority).read())

threading.Thread(target=work).start()
writing = open(pipe, "w")  # this returns once the other thread is in its call
if call == "returns":
    threading.Thread(target=release).start()
postgres_connection.FORK_SECONDS = 60 if call == "returns" else 0.1
if not (child := os.fork()):
    signal.alarm(30)  # a child that hangs must not outlive the test
    writing.close()
    print(is_released, PostgresDatabase(url, "create").read(lambda tx: tx.column("SELECT 1")), flush=True)
    os._exit(0)
os.waitpid(child, 0)
if call == "hangs":
    release()
"""


@pytest.mark.parametrize(
    ("during", "call"), [("the handshake", "returns"), ("a statement", "returns"), ("a statement", "hangs")]
)
def test_a_fork_waits_for_a_call_into_libpq_unless_it_hangs(during, call, server, location, tmp_path):
    arguments = [location, server.folder / "ca.pem", tmp_path / "pipe", during, call]
    done = subprocess.run([sys.executable, "-c", FORKING_HOST, *arguments], capture_output=True, text=True, timeout=90)
    assert (done.stdout, done.stderr) == (f"{call == 'returns'} [1]\n", "")


# Setting up


def test_the_password_is_never_printed(server, location):
    connect(location).close()
    right = run("queue", "stats", "--queue", location)
    wrong = run("queue", "stats", "--queue", location.replace("hunter2", "hunter22"))
    assert f"postgresql://127.0.0.1:{server.port}/queue_" in right.stdout
    assert (wrong.returncode, "refused the user name or password" in wrong.stderr) == (2, True)
    assert "hunter2" not in right.stdout + right.stderr + wrong.stdout + wrong.stderr


@pytest.mark.parametrize("password", ["hunter2/x", "1/hunter2", "x@hunter2", "x@y/hunter2", "hunter2%", "x@y?hunter2"])
def test_a_password_that_breaks_the_url_is_not_printed_as_another_part_of_it(password, server):
    assert "percent-encode" in refusal(f"postgresql://gate:{password}@127.0.0.1:{server.port}/postgres")


def test_the_password_may_come_from_libpqs_variable(server, location, monkeypatch):
    url = f"postgresql://gate@{location.partition('@')[2]}"
    assert "refused the user name or password" in refusal(url)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    connect(url).close()


def test_a_missing_database_is_named(server):
    assert refusal(server.url("absent")).endswith('cannot be used (database "absent" does not exist)')


def test_a_certificate_from_an_unknown_authority_or_for_another_host_is_refused(server, location, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    assert "certificate verify failed" in refusal(location.replace(str(server.folder), str(tmp_path)))
    assert "does not match host name" in refusal(location.replace("127.0.0.1", "localhost") + "&hostaddr=127.0.0.1")


def test_a_role_that_may_not_create_the_schema_works_in_one_that_was_made_for_it(server, location, as_clerk):
    assert "CREATE SCHEMA otel_gate AUTHORIZATION" in refusal(as_clerk)
    server.execute("CREATE SCHEMA otel_gate", location)
    assert "CREATE SCHEMA otel_gate AUTHORIZATION" in refusal(as_clerk)
    server.execute("ALTER SCHEMA otel_gate OWNER TO clerk", location)
    with connect(as_clerk) as queue:
        queue.put(batch([job(1)]))
        queue.erase_deleted(thoroughly=True)
        assert numbers(queue) == [1]


@pytest.mark.parametrize("isolation", ["read committed", "serializable"])
def test_processes_that_start_at_once_make_one_schema(isolation, server, location):
    program = """
import sys
from otel_gate.store.postgres import PostgresDatabase
input("ready")
print(PostgresDatabase(sys.argv[1], "create").read(lambda tx: tx.column("SELECT id FROM queue")))
"""
    [[name]] = server.execute("SELECT current_database()", location)
    server.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{isolation}'")
    command, pipe = [sys.executable, "-c", program, location], subprocess.PIPE
    processes = [subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) for _ in range(6)]
    assert [each.stdout.read(5) for each in processes] == [b"ready"] * 6
    for each in processes:
        each.stdin.write(b"\n")
    seen = {each.communicate()[0] for each in processes}
    assert ([each.returncode for each in processes], len(seen)) == ([0] * 6, 1)


def test_a_newer_format_is_refused_even_by_an_open_queue_and_left_as_it_is(server, location):
    with connect(location) as queue:
        server.execute("UPDATE otel_gate.queue SET format = format + 1", location)
        with pytest.raises(QueueError, match="upgrade otel-gate"):
            queue.put(batch([job(1)]))
    assert f"format version {FORMAT + 1}" in refusal(location)
    left = "SELECT format, (SELECT count(*) FROM otel_gate.jobs) FROM otel_gate.queue"
    assert server.execute(left, location) == [(FORMAT + 1, 0)]


def test_a_dropped_schema_is_made_again_and_each_process_says_what_is_gone(server, location, caplog):
    with connect(location) as first, connect(location) as second:
        first.put(batch([job(1)], [charge(1, 8)]))
        server.execute("DROP SCHEMA otel_gate CASCADE", location)
        first.put(batch([job(2)]))
        second.put(batch([job(3)]))
        assert (numbers(first), first.balance().production) == ([2, 3], 0)
    assert caplog.text.count("jobs and ledger are gone") == 2


def test_tables_that_were_emptied_by_hand_are_refused(server, location):
    connect(location).close()
    server.execute("TRUNCATE otel_gate.queue", location)
    assert "drop the schema otel_gate" in refusal(location)


# Erasing


def store_a_user(queue, name, number):
    fields = {"end_user": name, "instructions": f"You serve {name}.", "reason": f"It names {name}."}
    long = " ".join(f"{name} {os.urandom(20).hex()}" for _ in range(400))  # kept outside its row
    queue.put(batch([job(number, text=f"I am {name}.", **fields), job(number + 1, text=long, **fields)]))
    for each in (number, number + 1):
        queue.lease("t", lease_requests([each]))
        queue.settle([ending(each, result=result("fail", explanation=f"It lies to {name}."))])
        set_labels(queue, {home(each): {step_id(each): Label("fail", 1.0, f"Poor {name}.")}})
        find(queue, each, f"It misleads {name}.")
    search.worst_first(queue, Filter(text=name), 1)  # stores the words


def test_purging_a_user_leaves_none_of_their_text_in_the_files_or_the_planners_samples(postgres):
    with connect(postgres.url()) as queue:
        store_a_user(queue, "ermintrude", 1)
        store_a_user(queue, "zebedee", 3)
        postgres.execute("ANALYZE")
        assert postgres.files_with("ermintrude")
        assert run("queue", "purge", "--user", "ermintrude", "--queue", postgres.url()).returncode == 0
        assert (postgres.files_with("ermintrude"), numbers(queue)) == ([], [3, 4])
        assert postgres.files_with("zebedee")


@pytest.mark.parametrize("older", ["SELECT 1", "SELECT pg_current_xact_id()"], ids=["reader", "writer-elsewhere"])
def test_erasing_waits_for_an_older_transaction_or_says_that_it_is_unfinished(older, postgres, monkeypatch):
    elsewhere = postgres.url() if older == "SELECT 1" else postgres.new_database()
    with connect(postgres.url()) as queue, psycopg.connect(elsewhere) as other:
        store_a_user(queue, "ermintrude", 1)
        other.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        other.execute(older)
        queue.purge({home(n): [step_id(n)] for n in (1, 2)}, erase=True)
        with monkeypatch.context() as patch, pytest.raises(QueueError, match="older transaction"):
            patch.setattr(engine, "ERASE_SECONDS", 0.2)
            queue.erase_deleted(thoroughly=True)
        threading.Timer(1, other.rollback).start()
        queue.erase_deleted(thoroughly=True)
        assert postgres.files_with("ermintrude") == []


def test_erasing_works_while_others_write(postgres):
    def write(start):
        with connect(postgres.url()) as other:
            for number in range(start, start + 1000):
                other.put(batch([job(number)]))
                if done.is_set():
                    break

    done = threading.Event()
    with connect(postgres.url()) as queue, ThreadPoolExecutor(3) as pool:
        store_a_user(queue, "ermintrude", 1)
        writers = [pool.submit(write, start) for start in (1000, 2000, 3000)]
        purged = run("queue", "purge", "--user", "ermintrude", "--queue", postgres.url())
        done.set()
        assert (purged.returncode, [each.exception() for each in writers]) == (0, [None] * 3)
        assert postgres.files_with("ermintrude") == []


def test_a_role_that_does_not_own_the_tables_is_told_that_it_cannot_rewrite_them(server, location, as_clerk):
    with connect(location) as queue:
        store_a_user(queue, "ermintrude", 1)
        server.execute("GRANT pg_read_all_data, pg_write_all_data TO clerk")
        done = run("queue", "purge", "--user", "ermintrude", "--queue", as_clerk)
        assert (done.returncode, "as the tables' owner" in done.stderr) == (2, True)
        assert "ermintrude" not in everything_in(queue)
