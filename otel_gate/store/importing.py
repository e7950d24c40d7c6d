"""Copying another queue into this one, in short transactions. Copying it again brings only what has changed."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, Protocol

from otel_gate.model.conversation import UNJUDGED_STATES, Conversation, State, StoredStep, digest_of
from otel_gate.store import conversations, jobs
from otel_gate.store.database import Row, T, Table, Transaction, as_json
from otel_gate.store.editor import Editor, digests_seen_by
from otel_gate.store.intake import SERVICES, remember
from otel_gate.store.models import MODELS
from otel_gate.store.reports import WORKERS
from otel_gate.store.totals import COSTS, DAILY, EVENTS

CONVERSATIONS_A_PART, STEPS_A_PART = 50, 5_000

PROBLEMS = Table("problems", "id", "service title state created", existing="keep")
_IMPORTED = Table("imported", "origin key", "digest")
_SUMS = (COSTS, DAILY, EVENTS)

ImportWrite = Callable[
    [Transaction], Counter[str]
]  # returns the conversations that it copied, and those it passed over
ImportPart = Callable[[], ImportWrite]  # reads from the source


class ReadTransaction(Protocol):
    def __call__(self, work: Callable[[Transaction], T], /) -> T: ...


class Copied(NamedTuple):
    conversation: Conversation
    texts: dict[str, str]
    seen: dict[str, Collection[str]]  # as the Editor takes it
    size: int  # as the source counted it. A queue that was within its limit must not be shed for being copied.


class Source(ABC):
    name: str  # fit to print
    id = ""  # formats 1 and 2 have none

    @abstractmethod
    def tables(self) -> dict[Table, list[Row]]:
        """The rows that belong to no conversation. Its own sums have an empty origin."""

    @abstractmethod
    def steps_counted(self) -> int: ...

    @abstractmethod
    def counted_steps(self, start: int, count: int) -> list[str]:
        """Oldest first."""

    @abstractmethod
    def keys(self) -> list[str]:
        """Of its conversations, in order of arrival."""

    @abstractmethod
    def conversations(self, keys: list[str]) -> list[Copied]:
        """Without any that is damaged."""


class Import:
    def __init__(self, source: Source) -> None:
        self._source, self._origin = source, source.id
        keys = source.keys()
        self.parts: list[ImportPart] = [self._tables]
        self.parts += [partial(self._counted, start) for start in range(0, source.steps_counted(), STEPS_A_PART)]
        pages = (keys[start : start + CONVERSATIONS_A_PART] for start in range(0, len(keys), CONVERSATIONS_A_PART))
        self.parts += [partial(self._conversations, page) for page in pages]

    def _tables(self) -> ImportWrite:
        tables = self._source.tables()

        def change(tx: Transaction) -> Counter[str]:
            tx.lock("import")
            self._origin = self._origin or self._origin_of(tx, tables[COSTS])
            [own] = tx.column("SELECT id FROM queue")
            for table in _SUMS:
                place = table.columns.index("origin")
                rows = [(*row[:place], row[place] or self._origin, *row[place + 1 :]) for row in tables.get(table, ())]
                rows = [row for row in rows if row[place] != own]
                origins = sorted({self._origin, *(row[place] for row in rows)})
                tx.run(f"DELETE FROM {table.name} WHERE origin IN :origins", origins=origins)
                tx.insert(table, rows)
            editions = dict(tx.rows("SELECT service, edition FROM models"))
            tx.insert(MODELS, [row for row in tables.get(MODELS, ()) if row[2] > editions.get(row[0], -1)])
            for table in (SERVICES, WORKERS, PROBLEMS):
                key, values = (" ".join(each) for each in (table.key, table.columns[len(table.key) :]))
                tx.insert(Table(table.name, key, values, existing="keep"), tables.get(table, []))
            return Counter()

        return change

    def _origin_of(self, tx: Transaction, costs: list[Row]) -> str:
        """An older queue is known by the times in its ledger, however it is named."""
        times = {row[0] for row in costs} - {0.0}
        for origin, latest in tx.rows("SELECT origin, max(at) FROM costs WHERE origin <> '' GROUP BY origin"):
            if latest in times:
                return str(origin)
        return digest_of(repr(min(times)) if times else self._source.name)

    def _counted(self, start: int) -> ImportWrite:
        steps = list(dict.fromkeys(self._source.counted_steps(start, STEPS_A_PART)))
        return lambda tx: (remember(tx, steps), Counter[str]())[1]

    def _conversations(self, keys: list[str]) -> ImportWrite:
        page = self._source.conversations(keys)
        digests = {each.conversation.key: digest_of(as_json(each.conversation)) for each in page}
        unused = [page]  # storing changes them, so a second try reads them again

        def change(tx: Transaction) -> Counter[str]:
            tx.lock("budget")
            select = "SELECT key, digest FROM imported WHERE origin = :origin AND key IN :keys"
            before = dict(tx.rows(select, origin=self._origin, keys=keys))
            changed = {key: digest for key, digest in digests.items() if before.get(key) != digest}
            given = unused.pop() if unused else self._source.conversations(keys)
            _store(tx, [each for each in given if each.conversation.key in changed], self._origin)
            tx.insert(_IMPORTED, [(self._origin, *row) for row in changed.items()])
            return Counter(copied=len(changed), unchanged=len(page) - len(changed), unreadable=len(keys) - len(page))

        return change


class CurrentFormat(Source):
    def __init__(self, name: str, read: ReadTransaction) -> None:
        self.name, self._read = name, read
        [self.id] = read(lambda tx: tx.column("SELECT id FROM queue"))

    def tables(self) -> dict[Table, list[Row]]:
        tables = (*_SUMS, SERVICES, MODELS, WORKERS, PROBLEMS)
        return self._read(lambda tx: {t: tx.rows(f"SELECT {', '.join(t.columns)} FROM {t.name}") for t in tables})

    def steps_counted(self) -> int:
        return int(self._read(lambda tx: tx.row("SELECT count(*) FROM counted_steps")[0]))

    def counted_steps(self, start: int, count: int) -> list[str]:
        select = "SELECT step FROM counted_steps ORDER BY id LIMIT :count OFFSET :start"
        return self._read(lambda tx: tx.column(select, count=count, start=start))

    def keys(self) -> list[str]:
        return self._read(lambda tx: tx.column("SELECT key FROM conversations ORDER BY id"))

    def conversations(self, keys: list[str]) -> list[Copied]:
        def read(tx: Transaction) -> list[Copied]:
            loaded = conversations.load_without_steps(tx, keys)
            conversations.load_steps(tx, found := [each for each, _, _ in loaded])
            texts = conversations.load_texts(tx, found)
            return [Copied(c, texts, {s.id: digests_seen_by(s, c) for s in c.steps}, size) for c, _, size in loaded]

        return self._read(read)


def _store(tx: Transaction, page: list[Copied], origin: str) -> None:
    """The source's totals have counted all this already."""
    editor, new = Editor(tx), list[Copied]()
    keys = {each.conversation.key: digest_of(each.conversation.key, origin) for each in page}
    stored = editor.load([*keys, *keys.values()])
    for each in page:
        given = each.conversation
        editor.texts |= each.texts
        # If the conversation has gone on in both queues, the steps that this one lacks make a part of their own.
        for key in (given.key, keys[given.key]):
            if (present := stored.get(key)) is None:
                given.key, given.row_id = key, 0
                editor.seen |= {step.id: each.seen[step.id] for step in given.steps}
                editor.save(given, counted=False)
                new.append(each)
                break
            editor.save(present, counted=False)
            if _merge(editor, present, each):
                break
    editor.flush()
    tx.insert(jobs.LEASES, [row for each in new for row in jobs.rows_of_lease(each.conversation)])
    for each in new:
        limit = "UPDATE conversations SET bytes = :size WHERE id = :id AND bytes > :size"
        tx.run(limit, id=each.conversation.row_id, size=each.size)


def _merge(editor: Editor, present: Conversation, copied: Copied) -> bool:
    """Take the newer answers and, unless the two have grown apart, the new steps. True if none is left over."""
    given, known = copied.conversation, {step.id: step for step in present.steps}
    has_grown_apart = bool(present.lease or known.keys() - {step.id for step in given.steps})
    for step in given.steps:
        if step.id in known and _take_newer_answers(known[step.id], step):
            jobs.rank_again(present)
    given.steps = [step for step in given.steps if step.id not in known]
    given.lease, given.segments = None, []
    jobs.requeue(given, given.jobs(State.LEASED))
    if given.steps and not has_grown_apart:
        present.lines, present.segments, present.steps = given.lines, [], present.steps + given.steps
        for field in ("version", "ended", "updated", "agents", "models"):
            setattr(present, field, getattr(given, field))
        editor.seen |= {step.id: copied.seen[step.id] for step in given.steps}
    return not (has_grown_apart and given.listed_steps)


def _take_newer_answers(step: StoredStep, given: StoredStep) -> bool:
    latest = max((result.judged_at for result in step.results), default=0.0)
    if (result := given.result) and result.judged_at > latest and step.state is not State.LEASED:
        step.earlier_results, step.result, step.state = step.results, result, State.DONE
        step.result_sent, step.findings = given.result_sent, given.findings or step.findings
    if given.label and given.label.at > (step.label.at if step.label else step.renewed):
        step.label, step.label_sent = given.label, given.label_sent
        step.state = State.DONE if step.state in UNJUDGED_STATES else step.state
    return step.state is State.DONE
