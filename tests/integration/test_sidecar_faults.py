"""The sidecar is killed, or loses its next hop or its queue, and every job is accounted for."""

import contextlib
import gzip
import http.client
import random
import resource
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from otel_gate.settings import Settings
from otel_gate.sidecar.admission import MAX_BYTES_IN_FLIGHT
from otel_gate.store import open_queue
from tests.integration.postgres_server import PostgresServer, on_both
from tests.integration.programs import eventually, free_port, peak_memory
from tests.sidecar.harness import JSON, answer, batch, ids, next_hop, sidecar, tool_call, verdicts
from tests.store.helpers import entries, wait_for


def accepted(gate, request):
    def check():
        assert gate.post(request).status == 200

    eventually(check)


def stored(location):
    """How often each span is queued, and what has been charged."""
    with open_queue(Settings(queue=location), "read") as queue:
        return Counter(entry.span_id for entry in entries(queue)), queue.balance(3600).production


def test_twenty_kills_under_load_lose_no_acknowledged_job_and_charge_nothing_twice(location, tmp_path):
    acknowledged, interrupted, pauses = [], [], random.Random(0)

    def send(gate, over_grpc, request, flowing):
        """Send until the gate dies, and give back the request that was cut off."""
        while True:
            request = request or batch(tool_call(), *[answer()] * 4)
            try:
                if over_grpc:
                    gate.call(request)
                else:
                    assert gate.post(request).status == 200
            except (OSError, http.client.HTTPException, grpc.RpcError):
                return request
            acknowledged.append(request)
            flowing.set()
            request = None

    def answers(requests):
        return [span_id for request in requests for span_id in ids(request)[1:]]

    with next_hop() as hop, ThreadPoolExecutor(4) as senders:
        cut_off = [None] * 4
        for kills in range(100):
            if kills >= 20 and interrupted:  # where a kill falls is chance, so go on until one has tested a resend
                break
            with sidecar(tmp_path, "--queue", location, "--forward", hop.urls["http"]) as gate:
                flowing = threading.Event()
                sending = [senders.submit(send, gate, n % 2, request, flowing) for n, request in enumerate(cut_off)]
                assert flowing.wait(60)
                time.sleep(pauses.uniform(0, 0.2))
                gate.process.kill()
                cut_off = [each.result() for each in sending]
            queued = set(stored(location)[0])
            assert queued >= set(answers(acknowledged))
            interrupted += [request for request in cut_off if queued.issuperset(answers([request]))]
        with sidecar(tmp_path, "--queue", location, "--forward", hop.urls["http"]) as gate:
            for request in cut_off + acknowledged[::10]:
                assert gate.post(request).status == 200

    everything = answers(acknowledged + cut_off)
    assert interrupted, "no kill fell between a commit and its acknowledgement, so no resend was put to the test"
    assert stored(location) == (dict.fromkeys(everything, 1), 0.25 * len(everything))
    assert {span.span_id.hex() for span in hop.spans} >= set(everything)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_while_the_next_hop_is_down_senders_keep_their_spans_and_then_all_arrive(transport, tmp_path):
    port, request = free_port(), batch(tool_call(), answer())
    with sidecar(tmp_path, "--forward", f"{transport}://127.0.0.1:{port}") as gate:
        assert [gate.post(request).status for _ in range(5)] == [503] * 5
        assert gate.metric("gate_requests_refused_total", reason="next_hop") == 5
        assert gate.get("/healthz").status == 200
        with next_hop(**{f"{transport}_port": port}) as hop:
            accepted(gate, request)
        assert verdicts(hop.spans) == ["OK", "UNCERTAIN"]
        assert (gate.queued(), gate.charged(), gate.metric("gate_steps_total")) == (ids(request)[1:], 0.25, 2)
        assert len(gate.log.splitlines()) == 2  # the address, and the cause once


def test_a_next_hop_that_never_answers_is_given_up_on(tmp_path):
    request = batch(answer())
    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["http"]) as gate:
        hop.open.clear()
        with pytest.raises(grpc.RpcError):  # this sender gives up first
            gate.call(request, timeout=1)
        assert gate.post(request).status == 503
        assert gate.log.count("no answer in") == 1
        hop.open.set()
        assert gate.post(request).status == 200
        assert (gate.queued(), gate.charged(), gate.metric("gate_steps_total")) == (ids(request), 0.25, 1)


@pytest.mark.parametrize("sender", ["http", "http-gzip", "grpc", "grpc-gzip"])
def test_a_flood_behind_a_slow_next_hop_takes_bounded_memory(sender, tmp_path):
    request = batch({"blob": "x" * (8 << 20)}).SerializeToString()
    packed = gzip.compress(request)

    def send(_):
        if sender.startswith("http"):
            return gate.post(*((packed, {"Content-Encoding": "gzip"}) if "gzip" in sender else (request,))).status
        try:
            gate.call(request, compression=grpc.Compression.Gzip if "gzip" in sender else None)
        except grpc.RpcError as error:
            return {grpc.StatusCode.UNAVAILABLE: 503}[error.code()]
        return 200

    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["http"]) as gate, ThreadPoolExecutor(48) as pool:
        idle = peak_memory(gate.process)
        hop.open.clear()
        sent = [pool.submit(send, number) for number in range(200)]  # 1.6 GB

        def most_are_refused():
            assert sum(each.done() for each in sent) >= 180

        try:
            eventually(most_are_refused)
        finally:
            hop.open.set()
        assert {each.result() for each in sent} == {200, 503}
        assert peak_memory(gate.process) - idle < 5 * MAX_BYTES_IN_FLIGHT


@pytest.mark.parametrize("sender", ["http", "grpc"])
def test_two_requests_near_the_size_limit_take_half_of_what_the_manifest_allows(sender, tmp_path):
    source = Path(threading.__file__).read_text() * 5
    requests = [batch(*[answer(f"{n} {source[:195_000]}") for n in range(300)]) for _ in range(2)]
    assert 56 << 20 < requests[0].ByteSize() < 60 << 20
    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["http"]) as gate, ThreadPoolExecutor(2) as pool:
        list(pool.map(gate.call if sender == "grpc" else gate.post, requests))
        assert verdicts(hop.spans) == ["UNCERTAIN"] * 600
        assert sorted(gate.queued()) == sorted(ids(requests[0]) + ids(requests[1]))
        assert peak_memory(gate.process) < 512 << 20


def test_millions_of_empty_spans_are_refused_before_they_take_memory(tmp_path):
    request = batch()
    request.resource_spans[0].scope_spans[0].MergeFromString(b"\x12\x00" * 2_000_000)
    text = b'{"resourceSpans": [{"scopeSpans": [{"spans": [%b{}]}]}]}' % (b"{}," * 2_000_000)
    with sidecar(tmp_path) as gate:
        idle = peak_memory(gate.process)
        assert (gate.post(request).status, gate.post(text, JSON).status) == (413, 413)
        assert peak_memory(gate.process) - idle < 50 << 20


@contextlib.contextmanager
def locked(gate):
    with contextlib.closing(sqlite3.connect(gate.queue_path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextlib.contextmanager
def unable_to_grow(gate):
    """As on a full disk, writes fail. The limit is above the size of the log, which must still be written."""
    limits = resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))
    yield
    resource.prlimit(gate.process.pid, resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("fault", [locked, unable_to_grow])
def test_while_the_queue_is_unwritable_spans_go_on_once_and_are_not_acknowledged(fault, tmp_path):
    earlier, request = batch(answer()), batch(answer())
    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["http"]) as gate:
        accepted(gate, earlier)
        with fault(gate):
            assert [gate.post(request).status for _ in range(2)] == [503] * 2
            assert verdicts(hop.spans) == ["UNCERTAIN"] * 2
        accepted(gate, request)
        assert len(hop.spans) == 2
        assert (gate.queued(), gate.charged()) == (ids(earlier) + ids(request), 0.5)
        assert gate.log.count("cannot write to the queue") == 1


def test_a_file_that_is_not_a_queue_is_left_alone_and_work_resumes_when_it_is_moved(tmp_path):
    request, notes = batch(answer()), b"my notes\n" * 1000
    (tmp_path / "queue.db").write_bytes(notes)
    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["http"]) as gate:
        assert gate.post(request).status == 503
        assert (verdicts(hop.spans), gate.queue_path.read_bytes()) == (["UNCERTAIN"], notes)
        gate.queue_path.rename(tmp_path / "notes")
        accepted(gate, request)
        assert (gate.queued(), len(hop.spans)) == (ids(request), 1)


def test_with_postgres_two_gates_and_a_restart_queue_and_charge_each_span_once(postgres, tmp_path):
    earlier, request, url = batch(tool_call(), answer()), batch(answer()), postgres.url()
    with (
        next_hop() as hop,
        sidecar(tmp_path, "--queue", url, "--forward", hop.urls["http"]) as gate,
        sidecar(tmp_path, "--queue", url) as other,
    ):
        gate.call(earlier)
        postgres.kill()
        assert [gate.post(request).status for _ in range(3)] == [503] * 3
        assert (gate.get("/healthz").status, gate.metric("gate_requests_refused_total", reason="queue")) == (200, 3)
        postgres.start()
        assert (gate.post(request).status, other.post(request).status) == (200, 200)
        assert verdicts(hop.spans) == ["OK", "UNCERTAIN", "UNCERTAIN"]
        assert stored(url) == (dict.fromkeys(ids(earlier)[1:] + ids(request), 1), 0.5)
        wait_for(lambda: gate.metric("gate_queue_depth") == 2)
        assert gate.log.count("cannot write to the queue") == 1
        assert "hunter2" not in gate.log


@contextlib.contextmanager
def under_load(gate, location):
    """Senders retry until they are acknowledged, and all of that must be stored once. Yields `wait_for(status)`."""
    statuses, acknowledged, stop = [], [], threading.Event()

    def send():
        request = None
        while not stop.is_set():
            request = request or batch(*[answer()] * 4)
            statuses.append(status := gate.post(request).status)
            if status == 200:
                acknowledged.extend(ids(request))
                request = None
            else:
                time.sleep(0.05)
        return request

    def wait_for_status(status):
        statuses.clear()
        wait_for(lambda: statuses.count(status) >= 10)

    with ThreadPoolExecutor(3) as pool:
        senders = [pool.submit(send) for _ in range(3)]
        try:
            wait_for_status(200)
            yield wait_for_status
        finally:
            stop.set()
    for request in filter(None, [each.result() for each in senders]):  # it was pausing after its last refusal
        assert gate.post(request).status == 200
        acknowledged.extend(ids(request))
    assert stored(location) == (dict.fromkeys(acknowledged, 1), 0.25 * len(acknowledged))


def test_kills_of_postgres_under_load_lose_nothing_acknowledged(postgres, tmp_path):
    with sidecar(tmp_path, "--queue", postgres.url()) as gate, under_load(gate, postgres.url()) as wait_for_status:
        for _ in range(5):
            postgres.kill()
            wait_for_status(503)
            postgres.start()
            wait_for_status(200)


@pytest.mark.parametrize("old_primary", ["stays down", "comes back read-only"])
def test_a_failover_to_a_synchronous_standby_loses_nothing_acknowledged(old_primary, tmp_path):
    with (
        PostgresServer(synchronous_standby_names="*") as primary,
        PostgresServer(standby_of=primary) as standby,
        sidecar(tmp_path, "--queue", on_both(primary, standby)) as gate,
        under_load(gate, standby.url()) as wait_for_status,
    ):
        primary.kill()
        wait_for_status(503)
        assert standby.execute("SELECT pg_promote()") == [(True,)]
        if old_primary == "comes back read-only":
            primary.start(default_transaction_read_only="on")
            standby.kill()  # so that the gate has to choose between the two
            standby.start()
        wait_for_status(200)
    assert f"postgresql://127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres" in gate.log
    assert "hunter2" not in gate.log


def test_a_primary_that_turns_read_only_under_an_open_connection_is_left(postgres, tmp_path):
    earlier, request = batch(answer()), batch(answer())
    with (
        PostgresServer(standby_of=postgres) as standby,
        sidecar(tmp_path, "--queue", on_both(postgres, standby)) as gate,
    ):
        accepted(gate, earlier)
        postgres.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        [[written]] = postgres.execute("SELECT pg_current_wal_flush_lsn()::text FROM pg_reload_conf()")
        wait_for(lambda: postgres.execute("SHOW default_transaction_read_only") == [("on",)])
        wait_for(lambda: standby.execute(f"SELECT pg_last_wal_replay_lsn() >= '{written}'")[0][0])
        standby.execute("SELECT pg_promote()")
        accepted(gate, request)
        assert stored(standby.url()) == (dict.fromkeys(ids(earlier) + ids(request), 1), 0.5)


def test_while_postgres_is_frozen_the_gate_stays_healthy_and_tells_senders_to_retry(postgres, tmp_path):
    request = batch(answer())
    with sidecar(tmp_path, "--queue", postgres.url()) as gate, ThreadPoolExecutor(1) as pool:
        with postgres.frozen():
            sent = pool.submit(gate.post, request)
            while not sent.done():
                assert gate.post(None, path="/healthz", method="GET", timeout=10).status == 200
                time.sleep(0.5)
            assert sent.result().status == 503
        accepted(gate, request)
    assert stored(postgres.url()) == (dict.fromkeys(ids(request), 1), 0.25)
