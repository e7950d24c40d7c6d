"""Format 1, in which each job had its own evidence. Each becomes a conversation of one step."""

import time
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.model.conversation import (
    Conversation,
    Delivery,
    Lease,
    Line,
    Result,
    Role,
    Segment,
    State,
    StoredStep,
    digest_of,
    id_of_step,
)
from otel_gate.model.values import as_text
from otel_gate.pricing.tokens import count_tokens
from otel_gate.settings import Settings
from otel_gate.store.database import Row, Table
from otel_gate.store.importing import Copied, ReadTransaction, Source
from otel_gate.store.intake import SERVICES
from otel_gate.store.older.common import DAMAGE, REDIS_PREFIX, all_before_each_step, cost_rows, event_rows, worker_rows
from otel_gate.store.reports import WHOLE_QUEUE, WORKERS
from otel_gate.store.scope import stored_name
from otel_gate.store.totals import COSTS, DAY, EVENTS

TABLES = ("jobs", "states", "charges", "totals", "marks", "counts")

_FIELDS = ("state", "created", "failures", "problem", "token", "usd")
_CALL_TOKENS = 170
_ROLES: dict[str, Role] = {
    "instructions": "instructions",
    "task": "user",
    "user": "user",
    "assistant": "assistant",
    "says": "assistant",
    "result": "result",
}


class _OldJob(Struct):
    service: str = ""
    verdict: str = "UNCERTAIN"
    rule: str = "unverified"
    reason: str = ""
    risk: float = 0.0
    evidence: dict[str, Any] = {}
    response_id: str = ""


class Format1(Source):
    @abstractmethod
    def _jobs(self, keys: list[str]) -> list[Row]:
        """The key, the lease's deadline, _FIELDS, the result and the job."""

    @abstractmethod
    def _ledger(self) -> tuple[list[Row], float, float, dict[str, float], bytes | None]:
        """The marks, the production and spending in all, the counts, and the worker's status."""

    @abstractmethod
    def _charged(self) -> list[str]: ...

    @abstractmethod
    def _services_and_oldest(self) -> tuple[set[str], float]: ...

    def tables(self) -> dict[Table, list[Row]]:
        """It did not know whose money was whose. If every job is one service's, so is the ledger."""
        marks, production, spent, counts, worker = self._ledger()
        named, oldest = self._services_and_oldest()
        services = set(map(stored_name, named))
        owner = (min(services) if len(services) == 1 else "", False)
        # Only a service knows its retention. Until it writes again, its jobs' lives start afresh.
        retention = Settings().retention_days * DAY + max(0.0, time.time() - oldest)
        notes = [(at, produced, 0.0, paid, 0.0, 0.0) for at, produced, paid in marks]
        return {
            SERVICES: [(service, False, retention) for service in sorted({owner[0], *services})],
            COSTS: cost_rows(owner, notes, (production, 0.0, spent, 0.0, 0.0)),
            EVENTS: event_rows(owner, counts),
            WORKERS: worker_rows({WHOLE_QUEUE: worker}),
        }

    def steps_counted(self) -> int:
        self._counted = [*self._charged(), *self.keys()]
        return len(self._counted)

    def counted_steps(self, start: int, count: int) -> list[str]:
        return [id_of_step(*key.partition(":")[::2]) for key in self._counted[start : start + count]]

    def conversations(self, keys: list[str]) -> list[Copied]:
        found = {row[0]: row for row in self._jobs(keys)}
        return [_converted(*found[key]) for key in keys if key in found]


class SqliteFormat1(Format1):
    def __init__(self, name: str, read: ReadTransaction, prefix: str = "") -> None:
        self.name, self._read, self._prefix = name, read, prefix

    def keys(self) -> list[str]:
        return [key for (key,) in self._rows("SELECT key FROM {}jobs ORDER BY id")]

    def _jobs(self, keys: list[str]) -> list[Row]:
        select = f"SELECT key, deadline, {', '.join(_FIELDS)}, hex(result), hex(job) FROM {{}}jobs WHERE key IN :keys"
        return [(*row[:-2], *map(bytes.fromhex, row[-2:])) for row in self._rows(select, keys=keys)]

    def _ledger(self) -> tuple[list[Row], float, float, dict[str, float], bytes | None]:
        [(production, spent, worker)] = self._rows("SELECT production, spent, hex(worker) FROM {}totals")
        marks, counts = self._rows("SELECT at, production, spent FROM {}marks"), self._rows("SELECT * FROM {}counts")
        return marks, production, spent, dict(counts), bytes.fromhex(worker)

    def _charged(self) -> list[str]:
        return [key for (key,) in self._rows("SELECT key FROM {}charges ORDER BY position")]

    def _services_and_oldest(self) -> tuple[set[str], float]:
        text = "CAST(job AS TEXT)"
        service = f"CASE WHEN json_valid({text}) THEN json_extract({text}, '$.service') END"
        rows = self._rows(f"SELECT {service}, min(created) FROM {{}}jobs GROUP BY 1")
        return {name or "" for name, _ in rows}, min([time.time(), *(at for _, at in rows)])

    def _rows(self, select: str, **values: Any) -> list[Any]:
        return self._read(lambda tx: tx.rows(select.format(self._prefix), **values))


class RedisFormat1(Format1):
    def __init__(self, name: str, client: Any) -> None:
        self.name, self._client = name, client

    def keys(self) -> list[str]:
        return [key.decode() for key in self._client.zrange(f"{REDIS_PREFIX}:arrivals", 0, -1)]

    def _jobs(self, keys: list[str]) -> list[Row]:
        pipeline = self._client.pipeline()
        for key in keys:
            pipeline.zscore(f"{REDIS_PREFIX}:deadlines", key)
            pipeline.hmget(f"{REDIS_PREFIX}:job:{key}", *_FIELDS, "result", "job")
        replies = pipeline.execute()
        return [
            (key, deadline, *(field and field.decode() for field in fields), result, job)
            for key, deadline, (*fields, result, job) in zip(keys, replies[::2], replies[1::2], strict=True)
            if fields[0]
        ]

    def _ledger(self) -> tuple[list[Row], float, float, dict[str, float], bytes | None]:
        pipeline = self._client.pipeline().hmget(f"{REDIS_PREFIX}:totals", "production", "spent")
        pipeline.zrange(f"{REDIS_PREFIX}:marks", 0, -1).hgetall(f"{REDIS_PREFIX}:counts").get(f"{REDIS_PREFIX}:worker")
        (production, spent), marks, counts, worker = pipeline.execute()
        counts = {name.decode(): int(count) for name, count in counts.items()}
        return [[*map(float, m.split())] for m in marks], float(production or 0), float(spent or 0), counts, worker

    def _charged(self) -> list[str]:
        sets = (f"{REDIS_PREFIX}:{name}" for name in ("charges:older", "charges"))
        return [key.decode() for name in sets for key in self._client.sscan_iter(name, count=5000)]

    def _services_and_oldest(self) -> tuple[set[str], float]:
        keys, services, oldest = self.keys(), set[str](), time.time()
        for row in (row for start in range(0, len(keys), 500) for row in self._jobs(keys[start : start + 500])):
            services.add(_job_in(row[-1]).service)
            oldest = min(oldest, float(row[3]))
        return services, oldest


def unpack_evidence(conversation: Conversation, evidence: dict[str, Any]) -> Copied:
    """Give a conversation of one job the messages that its evidence holds."""
    [step], texts = conversation.steps, dict[str, str]()
    own, history = evidence.pop("step", {}), evidence.pop("history", [])
    earlier = [message for entry in (evidence, *history) for message in _messages_in(entry)]
    conversation.lines = []
    for author, messages in (("", earlier), (step.id, list(_messages_in(own)))):
        for role, text, tool, failed in messages:
            texts[digest := digest_of(role, tool, text)] = text
            line = Line(digest, role, count_tokens(text) + 3, step.created, author, tool, failed=failed)
            conversation.lines.append(line)
    if not conversation.lines or not conversation.lines[-1].step:
        conversation.lines.append(Line("", "note", at=step.created, step=step.id))
    # It keeps the risk that it had, and stays out of the daily totals, which lack the steps around it.
    conversation.segments = [Segment(1, step.risk, conversation.tokens + _CALL_TOKENS)] * (step.result is None)
    step.day = None
    return Copied(conversation, texts, all_before_each_step(conversation), size=0)  # there was no limit in bytes


def _converted(key: str, deadline: float | None, *row: Any) -> Copied:
    state, created, failures, error, token, usd, result, stored = row
    try:
        job = msgspec.json.decode(stored, type=_OldJob)
        result = msgspec.json.decode(result, type=Result) if result else None
    except DAMAGE:
        job, result, state, error = _OldJob(), None, State.SET_ASIDE, "the stored job is damaged"
    trace_id, _, span_id = key.partition(":")
    step = StoredStep(id_of_step(trace_id, span_id), trace_id, span_id, job.verdict, job.rule, job.reason, job.risk)
    step.response_id, step.created, step.state = job.response_id, float(created), State(state)
    step.failures, step.last_error, step.result = int(failures or 0), error or None, result
    step.result_sent = {"otlp": Delivery(result.judged_at)} if result else {}  # its event has been emitted
    conversation = Conversation(digest_of("format 1", key), stored_name(job.service), trace_id, steps=[step])
    conversation.started = conversation.ended = conversation.created = conversation.updated = step.created
    if step.state is State.LEASED:
        conversation.lease = Lease(token, deadline or 0.0, float(usd), pooled=True)
    conversation.price = float(usd) if step.state is State.OVER_BUDGET else 0.0
    return unpack_evidence(conversation, job.evidence)


def _job_in(stored: bytes | None) -> _OldJob:
    try:
        return msgspec.json.decode(stored or b"", type=_OldJob)
    except DAMAGE:
        return _OldJob()


def _messages_in(entry: Any) -> Iterator[tuple[Role, str, str, bool]]:
    """An entry marks where turns were cut, or has one turn's parts by name. Yields role, text, tool and failure."""
    parts = dict(entry) if isinstance(entry, dict) else {"": entry}
    tool = str(parts.pop("tool", ""))
    for name, value in parts.items():
        if name == "calls":
            yield from (message for call in value for message in _messages_in(call))
        elif name == "arguments":
            yield "call", as_text(value), tool, False
        elif name in _ROLES or (name == "error" and tool):
            yield _ROLES.get(name, "result"), as_text(value), tool, name == "error"
        else:
            yield "note", as_text({name: value} if name else value), "", False
