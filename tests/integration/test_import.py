"""`queue import` from a real Redis, and to and from a real PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.integration.postgres_server import PostgresServer
from tests.integration.redis_server import RedisServer
from tests.store.frozen import dump_redis, load_redis, load_sqlite
from tests.store.helpers import FORMAT_1, WRITTEN_AT, batch, entries, job, numbers, run
from tests.store.released import NAMES, assert_whole, frozen, imported, opened, stop_the_clock
from tests.store.test_import import ImportContract


@pytest.fixture(scope="module")
def redis_server(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "--appendonly", "no", password="hunter2/@#", tls=True) as server:
        yield server


@pytest.fixture(scope="module")
def shared_server():
    with PostgresServer(fsync="off") as server:
        yield server


@pytest.fixture
def target(shared_server):
    return shared_server.new_database()


def holding(server, commands):
    with redis.Redis.from_url(server.url) as client:
        load_redis(client, [["FLUSHALL"], *commands])
    return server.url


class TestFromRedis(ImportContract):
    store = "redis"

    @pytest.fixture
    def load(self, redis_server):
        loaded = []

        def load(commands):
            loaded.append(commands)
            url = holding(redis_server, commands)
            return url.replace("//:", "//default:") if len(loaded) % 2 else url

        yield load
        with redis.Redis.from_url(redis_server.url) as client:
            assert dump_redis(client) == loaded[-1]

    @pytest.mark.parametrize("released", NAMES, indirect=True)
    def test_into_a_file(self, released, load, tmp_path):
        imported(load(released["queue"]), tmp_path / "queue.db")
        assert_whole(tmp_path / "queue.db", released)

    @pytest.mark.parametrize("released", NAMES[:1], indirect=True)
    def test_half_migrated_and_again_after_the_migration(self, released, load, target):
        migrated = frozen("format_2/migrated-redis")
        imported(load(migrated["half_migrated"]), target)
        assert_whole(target, released)
        imported(load(migrated["queue"]), target)
        with opened(target) as queue:
            assert len(entries(queue)) == len(migrated["commands"]["queue list"])
            assert queue.balance().production == pytest.approx(migrated["api"]["balances"]["None 86400"][0])

    def test_two_runs_at_once_while_a_service_writes(self, released, load, target):
        command, count = ("queue", "import", load(released["queue"]), "--queue", target), 0
        with ThreadPoolExecutor() as pool, opened(target) as queue:
            runs = [pool.submit(run, *command) for _ in range(2)]
            while not all(each.done() for each in runs):
                queue.put(batch([job(count := count + 1)]))
            assert [each.result().returncode for each in runs] == [0, 0]
            assert all("hunter" not in each.result().stdout + each.result().stderr for each in runs)
            assert len(entries(queue)) == count + len(released["commands"]["queue list"])
            assert queue.balance().production == pytest.approx(released["api"]["balances"]["None 86400"][0])


@pytest.mark.parametrize("name", NAMES)
def test_from_a_file(name, target, tmp_path, monkeypatch):
    released = frozen(name.format("sqlite"))
    stop_the_clock(monkeypatch, released["now"])
    imported(load_sqlite(tmp_path / "queue.db", released["queue"]), target)
    assert_whole(target, released)


def test_the_first_frozen_queue_with_a_damaged_job(redis_server, target, monkeypatch):
    stop_the_clock(monkeypatch, WRITTEN_AT)
    url = holding(redis_server, map(json.loads, (FORMAT_1 / "redis.jsonl").read_text().splitlines()))
    redis_server.command("HSET", f"otel-gate:job:{job(5).step.key}", "job", b"\xff")
    imported(url, target)
    with opened(target) as queue:
        assert (numbers(queue), queue.balance().remaining(0.25)) == ([1, 2, 3, 4, 5, 6], 6.5)
        assert (entries(queue)[4].state, entries(queue)[4].last_error) == ("set-aside", "the stored job is damaged")


def test_a_wrong_source_is_named_without_its_password(redis_server, shared_server, target):
    opened(target).close()
    causes = {
        holding(redis_server, []): "holds no otel-gate queue",
        redis_server.url.replace("hunter2", "hunter3"): "refused the user name or password",
        redis_server.url.replace("rediss", "redis").partition("?")[0]: "cannot be read",
        shared_server.url(): "does not exist",
        target.replace("hunter2", "hunter3"): "refused the user name or password",
        target.replace("postgresql", "postgres"): "is the target too",
    }
    for source, cause in causes.items():
        done = run("queue", "import", source, "--queue", target)
        assert (done.returncode, cause in done.stderr, "hunter" in done.stderr) == (2, True, False), done.stderr
