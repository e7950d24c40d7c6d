"""Format 2, which kept records, sorted indexes and groups of counters, each under a name."""

import logging
from abc import abstractmethod
from collections import defaultdict
from typing import Any

import msgspec

from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.model.values import parse
from otel_gate.store.database import Row, Table
from otel_gate.store.importing import Copied, ReadTransaction, Source
from otel_gate.store.intake import SERVICES
from otel_gate.store.models import MODELS
from otel_gate.store.older.common import DAMAGE, REDIS_PREFIX, all_before_each_step, cost_rows, event_rows, worker_rows
from otel_gate.store.older.format_1 import unpack_evidence
from otel_gate.store.reports import WHOLE_QUEUE, WORKERS
from otel_gate.store.scope import stored_name
from otel_gate.store.totals import COSTS, DAILY, DAY, EVENTS, SUMS, Account, day_of

TABLES = ("records", "entries", "counters")

_BACKLOG = " (backlog)"  # ended its service's name
_NOTED = ("production", "spent", "pooled_spent", "tokens", "calls")
_GROUPS = {"uncertain": "UNCERTAIN", "audit": "OK"}

log = logging.getLogger(__name__)


class Format2(Source):
    @abstractmethod
    def _records(self, keys: list[str]) -> list[bytes | None]: ...

    @abstractmethod
    def _index(self, name: str, start: int = 0, count: int = 2**31) -> list[tuple[str, float]]:
        """Its members with their scores, lowest first."""

    @abstractmethod
    def _counters(self, group: str) -> dict[str, float]: ...

    def tables(self) -> dict[Table, list[Row]]:
        retentions, tables = dict(self._index("services")), defaultdict[Table, list[Row]](list)
        tables[SERVICES] = [(*_account(service), seconds) for service, seconds in retentions.items()]
        pool = [(at, 0.0, 0.0, pooled, 0.0, 0.0) for at, _, _, pooled, _, _ in self._notes("ledger")]
        tables[COSTS] = cost_rows(("", False), pool, (0, 0, self._counters("ledger").get("pooled_spent", 0), 0, 0))
        for service in sorted({"", *retentions}):
            account, totals = _account(service), self._counters(f"ledger/{service}")
            amounts = [totals.get(name, 0.0) for name in _NOTED]
            tables[COSTS] += cost_rows(account, self._notes(f"ledger/{service}"), amounts)
            tables[EVENTS] += event_rows(account, self._counters(f"counts/{service}"))
            for day, changed in self._index(f"days/{service}"):
                for key, sums in _daily_sums(self._counters(f"history/{day}/{service}")).items():
                    tables[DAILY].append((*account, int(day), *key, "", int(changed // DAY), *sums.values()))
        tables[COSTS] = _added_up(tables[COSTS])
        live = sorted({service.removesuffix(_BACKLOG) for service in retentions})
        for service in live:
            progress, model, worker = self._records([f"{name}/{service}" for name in ("learning", "model", "worker")])
            if learning := progress and msgspec.json.decode(progress):
                model_text = model and model.decode(errors="replace")
                tables[MODELS].append((stored_name(service), learning["answers"], learning["edition"], 0.0, model_text))
            tables[WORKERS] += worker_rows({stored_name(service): worker})
        tables[WORKERS] += worker_rows({WHOLE_QUEUE: self._records(["worker-of-all"])[0]})
        return tables

    def counted_steps(self, start: int, count: int) -> list[str]:
        return [step for step, _ in self._index("seen", start, count)]

    def keys(self) -> list[str]:
        services = [service for service, _ in self._index("services")]
        return [key for _, key in sorted((at, key) for name in services for key, at in self._index(f"arrivals/{name}"))]

    def conversations(self, keys: list[str]) -> list[Copied]:
        found = []
        for key, record in zip(keys, self._records([f"c/{key}" for key in keys]), strict=True):
            try:
                found += [self._converted(record)] if record else []
            except DAMAGE:
                log.warning("the conversation %s in %s is damaged, and was left out", key, self.name)
        return found

    def _converted(self, record: bytes) -> Copied:
        fields = msgspec.json.decode(record)
        for step in fields["steps"]:
            step["last_error"] = step.get("problem")
        conversation = msgspec.convert(fields | {"segments": fields.get("stretches", [])}, Conversation)
        service, (conversation.service, conversation.backlog) = conversation.service, _account(conversation.service)
        shared = {f"i/{line.digest}/{service}" for line in conversation.lines if line.role == "instructions"}
        texts = self._texts([*(f"t/{page}" for page in fields.get("pages", ())), *shared])
        if fields.get("migrated"):  # a job of format 1, whose one line is its evidence
            evidence = parse(texts.get(conversation.lines[0].digest, ""))
            return unpack_evidence(conversation, evidence if isinstance(evidence, dict) else {})
        for step in conversation.steps:
            step.day = day_of(step.at, step.created)
        # Of its other steps it kept only their ids and how many were OK.
        others = {line.step: line.at for line in conversation.lines if line.step}
        for step in conversation.steps:
            others.pop(step.id, None)
        are_ok = len(others) == fields.get("ok_steps", 0) - sum(step.verdict == "OK" for step in conversation.steps)
        for step_id, at in others.items():
            step = StoredStep(step_id, "", "", "OK" * are_ok, "", "", version=conversation.version, at=at)
            step.created = conversation.updated or conversation.created
            conversation.steps.append(step)
        size = int((len(record) + fields.get("page_bytes", 0)) * 1.15) + 1200
        return Copied(conversation, texts, all_before_each_step(conversation), size)

    def _texts(self, keys: list[str]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for key, page in zip(keys, self._records(keys), strict=True):
            try:
                texts |= msgspec.json.decode(page, type=dict[str, str]) if page else {}
            except DAMAGE:
                log.warning("the text %s in %s is damaged, and was left out", key, self.name)
        return texts

    def _notes(self, account: str) -> list[list[float]]:
        return [[*map(float, note.split())] for note, _ in self._index(f"notes/{account}")]


class SqliteFormat2(Format2):
    def __init__(self, name: str, read: ReadTransaction, prefix: str = "") -> None:
        self.name, self._read, self._prefix = name, read, prefix

    def steps_counted(self) -> int:
        return int(self._rows("SELECT count(*) FROM {}entries WHERE name = 'seen'")[0][0])

    def _records(self, keys: list[str]) -> list[bytes | None]:
        found = dict(self._rows("SELECT key, hex(value) FROM {}records WHERE key IN :keys", keys=keys))
        return [bytes.fromhex(found[key]) if key in found else None for key in keys]

    def _index(self, name: str, start: int = 0, count: int = 2**31) -> list[tuple[str, float]]:
        select = (
            "SELECT member, score FROM {}entries WHERE name = :name ORDER BY score, member LIMIT :count OFFSET :start"
        )
        return self._rows(select, name=name, start=start, count=count)

    def _counters(self, group: str) -> dict[str, float]:
        return dict(self._rows("SELECT name, value FROM {}counters WHERE family = :family", family=group))

    def _rows(self, select: str, **values: Any) -> list[Any]:
        return self._read(lambda tx: tx.rows(select.format(self._prefix), **values))


class RedisFormat2(Format2):
    def __init__(self, name: str, client: Any) -> None:
        self.name, self._client = name, client

    def steps_counted(self) -> int:
        return int(self._client.zcard(f"{REDIS_PREFIX}:index:seen"))

    def _records(self, keys: list[str]) -> list[bytes | None]:
        return list(self._client.mget([f"{REDIS_PREFIX}:record:{key}" for key in keys])) if keys else []

    def _index(self, name: str, start: int = 0, count: int = 2**31) -> list[tuple[str, float]]:
        found = self._client.zrange(f"{REDIS_PREFIX}:index:{name}", start, start + count - 1, withscores=True)
        return [(member.decode(), score) for member, score in found]

    def _counters(self, group: str) -> dict[str, float]:
        found = self._client.hgetall(f"{REDIS_PREFIX}:counters:{group}")
        return {name.decode(): float(value) for name, value in found.items()}


def _account(service: str) -> Account:
    return stored_name(service.removesuffix(_BACKLOG)), service.endswith(_BACKLOG)


def _daily_sums(counters: dict[str, float]) -> dict[tuple[str, str], dict[str, float]]:
    """By version and verdict."""
    sums = defaultdict[tuple[str, str], dict[str, float]](lambda: dict.fromkeys(SUMS, 0.0))
    for field, amount in counters.items():
        name, _, version = field.partition("/")
        group, _, name = "BAD.cleared".partition(".") if name == "bad_cleared" else name.partition(".")
        sums[version, _GROUPS.get(group, group)][name or "steps"] = amount
    return sums


def _added_up(costs: list[Row]) -> list[Row]:
    """The pool and a service with no name can have notes of the same time."""
    amounts = defaultdict[Row, list[Row]](list)
    for row in costs:
        amounts[tuple(row[:4])].append(row[4:])
    return [(*key, *map(sum, zip(*each, strict=True))) for key, each in amounts.items()]
