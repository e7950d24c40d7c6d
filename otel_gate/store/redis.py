"""The queue in Redis or Valkey, shared by a fleet. The operations themselves are in redis.lua."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from otel_gate.settings import Settings
from otel_gate.store import QueueError, QueueSettingError, base
from otel_gate.store.base import JobRow, Queue, decode_entry, encode
from otel_gate.store.records import Balance, Entry, Grant, Offer, Settlement, Snapshot, State, WorkerStatus

PREFIX = "otel-gate"
TIMEOUT_SECONDS = 5.0

log = logging.getLogger(__name__)


class RedisQueue(Queue):
    def __init__(self, settings: Settings, create: bool) -> None:
        super().__init__(settings)
        self._create = create
        self.name, self._client = _client(str(settings.queue))
        self._script = self._client.register_script((files("otel_gate.store") / "redis.lua").read_bytes())
        self._settings = encode(
            {
                "version": base.FORMAT_VERSION,
                "limit": self._limit,
                "retention": self._retention,
                "lease_seconds": self._lease_seconds,
                "window": self._window,
                "grain": self._grain,
                "budget": self._budget,
                "max_failures": base.MAX_FAILURES,
                "resend_window": base.RESEND_WINDOW,
                "ledger_seconds": base.LEDGER_DAYS * 86400,
                "rounding": base.ROUNDING,
                "sweep": base.SWEEP,
                "lease_expired": base.LEASE_EXPIRED,
            }
        )
        with self._named_errors():
            if create:
                self._initialise()
            self.snapshot()
            if create:
                self._warn_of_unsafe_server()

    def _put(self, jobs: list[JobRow], charges: dict[str, float]) -> dict[str, int]:
        return _lost(self._run("put", *(job[2] for job in jobs), jobs=[job[:2] for job in jobs], charges=charges))

    def lease(self, token: str, offers: Mapping[str, Offer], count: int, cheapest: float = 0.0) -> Grant:
        leased, head, needs, balance, lost = self._run(
            "lease", token=token, offers=offers, offered=len(offers), count=count, cheapest=cheapest
        )
        leases = [(key, twin) for key, twin in leased]
        return Grant(leases, head, float(needs) if needs else None, Balance(*map(float, balance)), _lost(lost))

    def renew(self, tokens: Mapping[str, str]) -> None:
        self._run("renew", tokens=tokens)

    def settle(self, settlements: Sequence[Settlement]) -> list[bool]:
        rows = [
            msgspec.structs.asdict(each)
            | ({"result": encode(each.result).decode(), "reusable": each.result.error is None} if each.result else {})
            for each in settlements
        ]
        return [bool(held) for held in self._run("settle", settlements=rows)]

    def get(self, keys: Sequence[str]) -> list[Entry]:
        return [
            decode_entry(key, state, float(created), int(failures or 0), *rest)
            for key, (state, created, failures, *rest) in zip(keys, self._run("get", keys=keys), strict=True)
            if state
        ]

    def _page(self, after: int, state: State | None, containing: str) -> tuple[list[str], int | None]:
        keys, last = self._run("page", after=after, state=state, containing=containing)
        return keys, last or None

    def retry(self, keys: Sequence[str]) -> int:
        return int(self._run("retry", keys=keys))

    def remove(self, keys: Sequence[str]) -> int:
        return int(self._run("remove", keys=keys))

    def balance(self, window_seconds: float) -> Balance:
        return Balance(*map(float, self._run("balance", window=window_seconds)))

    def snapshot(self) -> Snapshot:
        states, counts, worker = self._run("snapshot")
        return Snapshot(
            {State(state): (jobs, float(age)) for state, jobs, age in states},
            dict(zip(counts[::2], map(int, counts[1::2]), strict=True)),
            msgspec.json.decode(worker, type=WorkerStatus) if worker else None,
        )

    def report(self, status: WorkerStatus) -> None:
        self._run("report", status=encode(status).decode())

    def close(self) -> None:
        self._client.close()

    def _run(self, operation: str, /, *stored: bytes, **arguments: Any) -> Any:
        args = [operation.encode(), self._settings, encode(arguments), *stored]
        with self._named_errors():
            try:
                return self._script([PREFIX], args)
            except redis.ResponseError as error:
                if not self._create or not str(error).startswith("NOQUEUE"):
                    raise
            self._initialise()
            log.warning("the queue %s has lost its jobs and ledger: Redis was emptied, or restarted unsaved", self.name)
            return self._script([PREFIX], args)

    def _initialise(self) -> None:
        if not self._client.exists(f"{PREFIX}:version"):  # a server that is out of memory refuses even SET NX
            self._client.set(f"{PREFIX}:version", base.FORMAT_VERSION, nx=True)

    def _warn_of_unsafe_server(self) -> None:
        with suppress(redis.ResponseError):  # an ACL may forbid INFO
            info = self._client.info()
            if info.get("aof_enabled") == 0:
                log.warning("the queue %s can lose jobs and spending if Redis restarts: set appendonly yes", self.name)
            if info.get("maxmemory") and str(info.get("maxmemory_policy")).startswith("allkeys"):
                log.warning("the queue %s can be damaged by eviction: set maxmemory-policy noeviction", self.name)

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except (redis.RedisError, OSError) as error:
            raise QueueError(f"the queue {self.name} {_cause(error)}") from error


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
            decode_responses=True,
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
    code, _, rest = str(error).partition(" ")
    if code == "NOQUEUE":
        return "does not exist; a service or sidecar makes it when it first queues a step"
    if code == "QUEUEVERSION":
        return f"has format version {rest}, which this release does not read; upgrade otel-gate"
    if isinstance(error, redis.AuthenticationError):
        return "refused the user name or password"
    if isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError):
        return f"is unreachable ({error})"
    # A server that does not know a command quotes its arguments, which can be a password or a job.
    return f"cannot be used ({str(error).partition(', with args')[0]})"


def _lost(counts: list[int]) -> dict[str, int]:
    return {reason: count for reason, count in zip(("expired", "shed"), counts, strict=True) if count}
