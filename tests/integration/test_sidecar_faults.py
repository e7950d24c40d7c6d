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
from tests.integration.programs import eventually, free_port, peak_memory
from tests.integration.redis_server import RedisServer
from tests.sidecar.harness import JSON, answer, batch, ids, next_hop, sidecar, tool_call, verdicts
from tests.store.helpers import entries


def accepted(gate, request):
    def check():
        assert gate.post(request).status == 200

    eventually(check)


def test_twenty_kills_under_load_lose_no_acknowledged_job_and_charge_nothing_twice(tmp_path):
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
        for _ in range(20):
            with sidecar(tmp_path, "--forward", hop.urls["http"]) as gate:
                flowing = threading.Event()
                sending = [senders.submit(send, gate, n % 2, request, flowing) for n, request in enumerate(cut_off)]
                assert flowing.wait(60)
                time.sleep(pauses.uniform(0, 0.2))
                gate.process.kill()
                cut_off = [each.result() for each in sending]
            queued = set(gate.queued())
            assert queued >= set(answers(acknowledged))
            interrupted += [request for request in cut_off if queued.issuperset(answers([request]))]
        with sidecar(tmp_path, "--forward", hop.urls["http"]) as gate:
            for request in cut_off + acknowledged[::10]:
                assert gate.post(request).status == 200

    everything = answers(acknowledged + cut_off)
    assert interrupted, "no kill fell between a commit and its acknowledgement, so no resend was put to the test"
    assert Counter(gate.queued()) == dict.fromkeys(everything, 1)
    assert gate.charged() == 0.25 * len(everything)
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


def test_with_a_redis_queue_two_gates_and_a_restart_queue_and_charge_each_span_once(tmp_path):
    earlier, request, other_folder = batch(tool_call(), answer()), batch(answer()), tmp_path / "other"
    other_folder.mkdir()
    with (
        RedisServer(tmp_path, password="hunter2") as server,
        next_hop() as hop,
        sidecar(tmp_path, "--queue", server.url, "--forward", hop.urls["http"]) as gate,
        sidecar(other_folder, "--queue", server.url) as other,
    ):
        gate.call(earlier)
        server.kill()
        assert [gate.post(request).status for _ in range(3)] == [503] * 3
        assert (gate.get("/healthz").status, gate.metric("gate_requests_refused_total", reason="queue")) == (200, 3)
        server.start()
        accepted(gate, request)
        accepted(other, request)
        assert verdicts(hop.spans) == ["OK", "UNCERTAIN", "UNCERTAIN"]
        with open_queue(Settings(queue=server.url)) as queue:
            assert [entry.span_id for entry in entries(queue)] == ids(earlier)[1:] + ids(request)
            assert queue.balance(3600).production == 0.5
        assert gate.metric("gate_queue_depth") == 2
        assert gate.log.count("cannot write to the queue") == 1
        assert "hunter2" not in gate.log
