"""The store in Redis or Valkey, shared by a fleet.

A transaction reads what it needs and then commits through commit.lua, which first checks that those records are
still as they were read. If not, it runs again. No client ever waits for another, however slow that one is.
"""

import logging
import random
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha1
from importlib.resources import files
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from otel_gate.settings import Settings
from otel_gate.store import QueueError, QueueSettingError, format_1
from otel_gate.store.backend import FORMAT_VERSION, Backend, Scored, T, Transaction

PREFIX = "otel-gate"
VERSION_KEY = f"{PREFIX}:version"
TIMEOUT_SECONDS = 5.0
CONFLICT_SECONDS = 10.0
LOCK_SECONDS = 120  # far longer than any transaction

_CURRENT = str(FORMAT_VERSION).encode()
_MIGRATING = b"1 to 2"
_ITEMS_A_COMMAND = 1000  # Lua passes at most 8,000 words

log = logging.getLogger(__name__)


class RedisBackend(Backend):
    def __init__(self, settings: Settings, create: bool) -> None:
        self._create = create
        self.name, self._client = _client(str(settings.queue))
        self._commit = self._client.register_script((files("otel_gate.store") / "commit.lua").read_bytes())
        with self._named_errors():
            self._check_server()
            self._migrate(settings)
            if create:
                self._initialise()
            self._begin(_CURRENT)

    def write(self, work: Callable[[Transaction], T], version: bytes = _CURRENT) -> T:
        deadline, pause = time.monotonic() + CONFLICT_SECONDS, 0.002
        with self._named_errors():
            while time.monotonic() < deadline:
                result = work(tx := self._begin(version))
                if not (writes := tx.writes()) or self._commit([], [len(tx.checks), *chain(*tx.checks), *writes]):
                    return result
                time.sleep(random.uniform(0, pause := min(2 * pause, 0.1)))
        raise QueueError(f"the queue {self.name} is too busy: other processes kept changing the same conversations")

    def read(self, work: Callable[[Transaction], T]) -> T:
        with self._named_errors():
            return work(self._begin(_CURRENT))

    def close(self) -> None:
        self._client.close()

    def _begin(self, version: bytes) -> "_Transaction":
        pipeline: Any = self._client.pipeline(transaction=False)
        (seconds, microseconds), found = pipeline.time().get(VERSION_KEY).execute()
        if found is None and self._create:
            self._initialise()
            log.warning("the queue %s has lost its jobs and ledger: Redis was emptied, or restarted unsaved", self.name)
        elif found is None:
            raise QueueError(
                f"the queue {self.name} does not exist; a service or sidecar makes it when it first queues a step"
            )
        elif found != version:
            raise QueueError(
                f"the queue {self.name} has format version {found.decode()}, which this release does not read; "
                "upgrade otel-gate"
            )
        tx = _Transaction(self._client, seconds + microseconds / 1e6)  # one clock for the whole fleet
        tx.expect("GET", VERSION_KEY, version)
        return tx

    def _initialise(self) -> None:
        if not self._client.exists(VERSION_KEY):  # a server that is out of memory refuses even SET NX
            self._client.set(VERSION_KEY, _CURRENT, nx=True)

    def _migrate(self, settings: Settings) -> None:
        """Freeze the old keys, copy them, and switch over in one command. Any process can finish another's attempt."""
        if self._client.get(VERSION_KEY) in (b"1", _MIGRATING):
            self._switch(b"1", _MIGRATING)
            try:
                for step in format_1.migration(format_1.from_redis(self._client, PREFIX), settings):
                    self.write(step, _MIGRATING)
            except QueueError:
                if self._client.get(VERSION_KEY) != _CURRENT:
                    raise
            self._switch(_MIGRATING, _CURRENT)
        if self._client.get(VERSION_KEY) == _CURRENT:
            format_1.delete_from_redis(self._client, PREFIX)

    def _switch(self, old: bytes, new: bytes) -> None:
        self._commit([], [1, "GET", VERSION_KEY, _fingerprint(old), 3, "SET", VERSION_KEY, new])

    def _check_server(self) -> None:
        info: Any = {}
        with suppress(redis.ResponseError):  # an ACL may forbid INFO
            info = self._client.info()
        if info.get("cluster_enabled"):
            raise QueueSettingError(f"the queue {self.name} is a Redis Cluster, which is not supported; use one server")
        if self._create and info.get("aof_enabled") == 0:
            log.warning("the queue %s can lose jobs and spending if Redis restarts: set appendonly yes", self.name)
        if self._create and info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
            log.warning("the queue %s can be damaged by eviction: set maxmemory-policy noeviction", self.name)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise QueueError(f"the queue {self.name} {_cause(error)}") from error


class _Transaction(Transaction):
    def __init__(self, client: Any, now: float) -> None:
        super().__init__(now)
        self.checks: list[tuple[str, str, str]] = []
        self._client = client
        self._locks: list[str] = []

    def expect(self, command: str, key: str, reply: bytes | None) -> None:
        self.checks.append((command, key, _fingerprint(reply)))

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        names = [_key("record", key) for key in keys]
        values: list[bytes | None] = self._client.mget(names) if names else []
        for name, value in zip(names, values, strict=True):
            self.expect("GET", name, value)
        return values

    def lock(self, name: str) -> None:
        self._locks.append(key := _key("lock", name))
        self.expect("GET", key, self._client.get(key))

    def guard(self, index: str) -> None:
        self.expect("ZCARD", key := _key("index", index), str(self._client.zcard(key)).encode())

    def members(self, index: str, candidates: Sequence[str]) -> set[str]:
        scores = self._client.zmscore(_key("index", index), candidates) if candidates else []
        return {member for member, score in zip(candidates, scores, strict=True) if score is not None}

    def counters(self, groups: Sequence[str]) -> list[dict[str, float]]:
        pipeline = self._client.pipeline(transaction=False)
        for group in groups:
            pipeline.hgetall(_key("counters", group))
        return [{name.decode(): float(value) for name, value in found.items()} for found in pipeline.execute()]

    def _ranges(self, indexes: Sequence[str], limit: int, low: float, high: float) -> list[list[Scored]]:
        pipeline = self._client.pipeline(transaction=False)
        for index in indexes:
            pipeline.zrangebyscore(_key("index", index), low, high, 0, limit, withscores=True)
        return [[(score, member.decode()) for member, score in found] for found in pipeline.execute()]

    def writes(self) -> list[Any]:
        """The commands, as commit.lua takes them.

        Redis checks its memory limit only at a script's first write. Deletions come first, so that a purge works on
        a full server, while a transaction that deletes no record is refused whole.
        """
        items: defaultdict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)
        items["DEL",] = [(_key("record", key),) for key, value in self.records.items() if value is None]
        items["MSET",] = [(_key("record", key), value) for key, value in self.records.items() if value is not None]
        for (index, member), score in sorted(self.entries.items(), key=lambda entry: entry[1] is None):
            command = ("ZREM" if score is None else "ZADD", _key("index", index))
            items[command].append((member,) if score is None else (score, member))
        commands = [
            (*command, *chain(*each[start : start + _ITEMS_A_COMMAND]))
            for command, each in items.items()
            for start in range(0, len(each), _ITEMS_A_COMMAND)
        ]
        commands += [("HINCRBYFLOAT", _key("counters", g), name, n) for (g, name), n in self.additions.items() if n]
        commands += [("DEL", _key("counters", group)) for group in self.cleared]
        commands += [("SET", key, secrets.token_hex(8), "EX", LOCK_SECONDS) for key in self._locks if commands]
        return [word for command in commands for word in (len(command), *command)]


def _key(kind: str, name: str) -> str:
    return f"{PREFIX}:{kind}:{name}"


def _fingerprint(reply: bytes | None) -> str:
    return sha1(reply or b"", usedforsecurity=False).hexdigest()


def _client(url: str) -> tuple[str, redis.Redis]:
    """The URL without its credentials, and a client. A wrong URL is never quoted: any part may be a password."""
    try:
        parts = urlsplit(url)
        database = parts.path.strip("/") or "0"
        if not parts.hostname or not database.isdecimal() or "@" in parts.query + parts.fragment:
            raise ValueError
        client = redis.Redis.from_url(
            url,
            protocol=2,
            encoding_errors="replace",
            socket_timeout=TIMEOUT_SECONDS,
            socket_connect_timeout=TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),  # callers retry, and must hear of an outage at once
            **({"ssl_check_hostname": True} if parts.scheme == "rediss" else {}),  # off by default before redis-py 6
        )
        pool = client.connection_pool
        pool.connection_class(**pool.connection_kwargs)  # refuses an unknown option, without connecting
    except (ValueError, TypeError, redis.RedisError):
        raise QueueSettingError(
            "the queue's URL is not redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE] with redis-py's options; "
            "percent-encode any / ? # or @ in the password"
        ) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}/{database}", client


def _cause(error: Exception) -> str:
    if isinstance(error, redis.AuthenticationError):
        return "refused the user name or password"
    if isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError):
        return f"is unreachable ({error})"
    # A server that does not know a command quotes its arguments, which can be a password or a job.
    return f"cannot be used ({str(error).partition(', with args')[0]})"
