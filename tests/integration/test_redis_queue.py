import json

import pytest

from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue
from otel_gate.store.budget import Balance
from tests.integration.programs import free_port
from tests.integration.redis_server import RedisServer
from tests.store.contract import QueueContract
from tests.store.deliveries import OutboxContract
from tests.store.helpers import (
    batch,
    charge,
    ending,
    home,
    job,
    lease_requests,
    result,
    run,
    states,
    step_id,
)
from tests.store.migration import FORMAT_1, MigrationContract
from tests.store.searching import SearchContract

PASSWORD = "hunter2/@#"


@pytest.fixture(scope="class", params=[{}, {"tls": True, "password": PASSWORD}], ids=["plain", "tls-and-password"])
def shared_server(request, tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), **request.param) as server:
        yield server


class TestContract(QueueContract, SearchContract, OutboxContract):
    @pytest.fixture
    def location(self, shared_server):
        shared_server.command("FLUSHALL")
        return shared_server.url


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, password=PASSWORD) as server:
        yield server


def connect(url):
    return open_queue(Settings(queue=url))


def test_a_killed_server_comes_back_with_its_jobs_leases_and_ledger(server):
    with connect(server.url) as queue:
        queue.put(batch([job(1), job(2)], [charge(1, 8)]))
        queue.lease("t", lease_requests([1], 1))
        server.kill()
        with pytest.raises(QueueError, match="unreachable") as caught:
            queue.put(batch([job(3)]))
        assert "hunter2" not in str(caught.value)
        server.start()
        queue.put(batch([job(2), job(3)], [charge(1, 8)]))
        assert queue.settle([ending(1, "t", 1, result())]) == [True]
        assert (states(queue), queue.balance(3600)) == ({"done": 1, "queued": 2}, Balance(8, 1, 0))


def test_a_server_that_does_not_answer_is_unreachable(server):
    with connect(server.url + "?socket_timeout=0.2") as queue:
        server.command("CLIENT", "PAUSE", 30_000)
        with pytest.raises(QueueError, match="unreachable"):
            queue.put(batch([job(1)]))


def test_a_server_that_forgot_everything_is_reported_and_used_again(server, caplog):
    with connect(server.url) as queue:
        server.command("FLUSHALL")
        queue.put(batch([job(1)]))
        assert states(queue) == {"queued": 1}
    assert "has lost its jobs and ledger" in caplog.text


def test_a_server_out_of_memory_refuses_a_batch_whole_and_can_be_purged(server):
    with connect(server.url) as queue:
        queue.put(batch([job(1)]))
    server.command("CONFIG", "SET", "maxmemory", 1)
    with connect(server.url) as queue:
        with pytest.raises(QueueError, match="maxmemory"):
            queue.put(batch([job(2)], [charge(1, 8)]))
        assert (states(queue), queue.balance(3600).production) == ({"queued": 1}, 0)
        assert queue.purge({home(1): [step_id(1)]}) == 1


def test_settings_that_can_lose_jobs_are_warned_of(server, caplog):
    connect(server.url).close()
    assert not caplog.text
    for name, value in {"appendonly": "no", "maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}.items():
        server.command("CONFIG", "SET", name, value)
    connect(server.url).close()
    assert "set appendonly yes" in caplog.text
    assert "set maxmemory-policy noeviction" in caplog.text


def test_a_cluster_is_refused_by_name_at_the_start(tmp_path):
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        done = run("work", "--judge", "jev", "--judge-url", "http://127.0.0.1:1", "--queue", server.url)
    assert (done.returncode, "is a Redis Cluster" in done.stderr) == (2, True)


def test_a_newer_format_is_refused_and_left_as_it_is(server):
    server.command("SET", "otel-gate:version", 3)
    with pytest.raises(QueueError, match="format version 3"):
        connect(server.url)
    assert (server.command("DBSIZE"), server.command("GET", "otel-gate:version")) == (1, b"3")


def test_purging_leaves_no_key_of_any_job_behind(server):
    with connect(server.url) as queue:
        queue.put(batch([job(1), job(2), job(3)], [charge(1, 8)]))
        queue.lease("t", lease_requests([1], 1))
        queue.settle([ending(1, "t", 1, result())])
    assert run("queue", "purge", "--all", "--queue", server.url).returncode == 0
    left = {name.decode().removeprefix("otel-gate:") for name in server.command("KEYS", "*")}
    kinds = (
        "version",
        "counters:",
        "lock:",
        "index:notes/",
        "index:days/",
        "index:seen",
        "index:services",
        "record:clock",
    )
    assert [name for name in left if not name.startswith(kinds)] == []


def test_the_password_is_never_printed(server):
    connect(server.url).close()
    right = run("queue", "stats", "--queue", server.url)
    wrong = run("queue", "stats", "--queue", server.url.replace("hunter2", "hunter22"))
    assert f"redis://127.0.0.1:{server.port}/0" in right.stdout
    assert (wrong.returncode, "refused the user name or password" in wrong.stderr) == (2, True)
    assert "hunter2" not in right.stdout + right.stderr + wrong.stdout + wrong.stderr


def test_a_certificate_from_an_unknown_authority_or_for_another_host_is_refused(tmp_path):
    with RedisServer(tmp_path, tls=True) as server:
        for url in (server.url.partition("?")[0], server.url.replace("127.0.0.1", "localhost")):
            with pytest.raises(QueueError, match="certificate verify failed"):
                connect(url)


class TestMigration(MigrationContract):
    @pytest.fixture
    def location(self, server):
        for line in (FORMAT_1 / "redis.jsonl").read_text().splitlines():
            server.command(*json.loads(line))
        yield server.url
        assert server.command("KEYS", "otel-gate:job:*") == []
