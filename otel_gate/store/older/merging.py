"""Storing another queue's conversations among this one's. Nothing is deleted, and no step is stored twice."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from msgspec.structs import replace

from otel_gate.model.batch import ConversationName
from otel_gate.model.conversation import GAP, UNJUDGED_STATES, Conversation, Line, State, StoredStep, digest_of
from otel_gate.store import feedback, jobs
from otel_gate.store.conversations import key_of_instructions
from otel_gate.store.database import Row, Table, Transaction
from otel_gate.store.editor import Editor, digests_seen_by
from otel_gate.store.secret_hashes import SECRET_HASHES, SecretHash

# What an import has brought, so that the next one does not undo a purge or a change of label.
_IMPORTED = Table("imported_steps", "step", "conversation labelled lease")


class Copied(NamedTuple):
    conversation: Conversation
    texts: dict[str, str]
    sizes: Mapping[str, int]  # of it and its instructions, by key, as the source counted them; none if it did not
    hashes: Collection[SecretHash] = ()
    feedback: Sequence[Row] = ()


class _Imported(NamedTuple):
    conversation: int = 0  # the row id of the one that it went to
    labelled: float = 0.0  # the time of the latest label that came with it
    lease: str = ""  # the token of the lease that came with it


def store(tx: Transaction, page: list[Copied], *, is_repeatable: bool) -> int:
    """Returns how many brought anything new. The source's totals have counted all this already."""
    tx.lock("budget")
    names = [{step.id: _name_of(step, each.conversation) for step in each.conversation.steps} for each in page]
    imported, homes = _imported_before(tx, names) if is_repeatable else ({}, {})
    editor = Editor(tx)
    stored = editor.load([*homes.values(), *(key for each in page for key in _keys_of(each.conversation))])
    merges = []
    for each, own in zip(page, names, strict=True):
        before = {step: imported[name] for step, name in own.items() if name in imported}
        keys = [*_keys_of(each.conversation), *(homes.get(step.conversation, "") for step in before.values())]
        merges.append(_Merge(editor, each, before, [stored[key] for key in dict.fromkeys(keys) if key in stored]))
        merges[-1].run(stored)
    editor.flush()
    for merge in merges:
        owners = {row.conversation for _, row in merge.imported()} if merge.copied.hashes else ()
        tx.insert(SECRET_HASHES, [(owner, *each) for owner in owners for each in merge.copied.hashes])
        # Feedback does not say whose it is, so none comes back once any of the steps has been purged.
        if merge.copied.feedback and len(steps := merge.imported()) == len(merge.copied.conversation.steps):
            feedback.copy(tx, merge.copied.feedback, steps[-1][1].conversation)
    new = [(merge.added, merge.copied.sizes, merge.copied.conversation.key) for merge in merges if merge.added]
    # A queue that was within its limit must not be shed for being copied.
    _limit_sizes(tx, "conversations", {added.key: sizes.get(key, 0) for added, sizes, key in new})
    _limit_sizes(tx, "instructions", {k: sizes.get(k, 0) for added, sizes, _ in new for k in instructions_of(added)})
    if is_repeatable:
        rows = {own[step]: row for merge, own in zip(merges, names, strict=True) for step, row in merge.imported()}
        tx.insert(_IMPORTED, [(name, *row) for name, row in rows.items() if row != imported.get(name)])
    return sum(merge.has_changed for merge in merges)


def instructions_of(conversation: Conversation) -> set[str]:
    lines = conversation.lines
    return {key_of_instructions(conversation, line.digest) for line in lines if line.role == "instructions"}


class _Merge:
    """It leaves `copied` as it is, since a transaction may run again."""

    def __init__(self, editor: Editor, copied: Copied, before: dict[str, _Imported], parts: list[Conversation]) -> None:
        self._editor, self.copied, self._before = editor, copied, before
        self._given = copied.conversation
        self._parts = [part for part in parts if part.account == self._given.account]
        self._homes = {step.id: part for part in self._parts for step in part.steps}
        self._token = self._given.lease.token if self._given.lease else ""
        self._leases_before = {each.lease for each in before.values()}
        self.added: Conversation | None = None
        self.has_changed = False

    def run(self, stored: dict[str, Conversation]) -> None:
        given = {step.id: step for step in self._given.steps}
        for part in self._parts:
            self._update(part, given)
        new = [replace(step) for step in given.values() if step.id not in self._homes and step.id not in self._before]
        # If the conversation has gone on in both queues, the steps that this one lacks make a part of their own.
        home = next((part for part in self._parts if self._goes_on_from(part, given)), None)
        if home is None and any(step.is_listed for step in new):
            key = self._given.key if self._given.key not in stored else _spare_key(self._given.key, new[0].id)
            stored[key] = self.added = home = replace(self._given, key=key, row_id=0, steps=[], lease=None)
        if home and new:
            self._add(home, new)
        self._take_lease()

    def imported(self) -> list[tuple[str, _Imported]]:
        rows = []
        for step in self._given.steps:
            before, home = self._before.get(step.id, _Imported()), self._homes.get(step.id)
            labelled = max(before.labelled, step.label.at if step.label else 0.0)
            rows += [(step.id, _Imported(home.row_id, labelled, self._token))] if home else []
        return rows

    def _update(self, part: Conversation, given: dict[str, StoredStep]) -> None:
        steps = [step for step in part.steps if step.id in given]
        if steps and part.lease and part.lease.token in self._leases_before - {self._token}:
            # The source has ended this lease, and its ledger has the cost.
            self._editor.tx.delete(jobs.LEASES, [(part.key,)])
            part.lease = None
            jobs.requeue(part, part.jobs(State.LEASED))
            self._save(part)
        for step in steps:
            was, labelled = _answers_of(step), self._before.get(step.id, _Imported()).labelled
            _take_newer_answers(step, given[step.id], labelled)
            if was != _answers_of(step):
                if not part.chance:
                    part.chance, part.drawn = self._given.chance, self._given.drawn
                jobs.rank_again(part)
                self._save(part)

    def _add(self, home: Conversation, steps: list[StoredStep]) -> None:
        for field in ("version", "ended", "closed", "updated", "unranked_since", "agents", "models"):
            setattr(home, field, getattr(self._given, field))
        home.worth = self._given.worth if len(steps) == len(self._given.steps) else None
        home.lines, home.steps = self._without_purged(), [*home.steps, *steps]
        for step in steps:
            if step.state is State.LEASED:  # until its lease has been taken too
                step.state, step.asked = State.QUEUED, ""
            self._homes[step.id] = home
        # The Editor numbers messages from 1 as they come. Where that changes nothing, this long work is spared.
        numbers = list(dict.fromkeys(line.message for line in home.lines if line.digest))
        if home.row_id or home.lines != self._given.lines or numbers != list(range(1, len(numbers) + 1)):
            self._editor.seen |= {step.id: digests_seen_by(step, self._given) for step in steps}
        self._editor.texts |= self.copied.texts
        self._save(home)

    def _take_lease(self) -> None:
        """Its call may have been made, so the money stays reserved."""
        lease, held = self._given.lease, {job.id: job for job in self._given.jobs(State.LEASED)}
        home = self._homes.get(next(iter(held), ""))
        if lease and home and not home.lease and lease.token not in self._leases_before:
            for job in home.jobs(State.QUEUED):
                if job.id in held:
                    home.lease, job.state, job.asked = lease, State.LEASED, held[job.id].asked
                    self._save(home)
            self._editor.tx.insert(jobs.LEASES, jobs.rows_of_lease(home))

    def _goes_on_from(self, part: Conversation, given: dict[str, StoredStep]) -> bool:
        return part.id == self._given.id and all(step.id in given for step in part.steps)

    def _without_purged(self) -> list[Line]:
        """The source still has the text of steps that have gone from here."""
        gone = self._before.keys() - self._homes.keys()
        seen = reduce(or_, (step.saw for step in self._given.steps if step.id in gone), 0)
        hidden = {line.digest for line in self._given.lines if seen >> line.message & 1}
        hidden -= {line.digest for part in self._parts for line in part.lines}
        lines: list[Line] = []
        for line in self._given.lines:
            if line.step not in gone and (line.step or line.digest not in hidden or line.role == "instructions"):
                lines.append(line)
            elif lines[-1:] != [GAP]:
                lines.append(GAP)
        return lines

    def _save(self, conversation: Conversation) -> None:
        self.has_changed = True
        self._editor.save(conversation, counted=False)


def _take_newer_answers(step: StoredStep, given: StoredStep, labelled: float) -> None:
    latest = max((result.judged_at for result in step.results), default=-1.0)
    if given.result and given.result.judged_at > latest and step.state is not State.LEASED:
        step.earlier_results = [*step.results, *(each for each in given.earlier_results if each.judged_at > latest)]
        step.result, step.state, step.asked = given.result, State.DONE, given.asked
        step.findings = step.findings or given.findings
    if given.label and given.label.at > max(labelled, step.label.at if step.label else step.renewed):
        step.label = given.label
        step.state = State.DONE if step.state in UNJUDGED_STATES else step.state
    for kind in ("result", "label"):
        version, sent = step.version_of(kind), step.sent(kind)
        for target, delivery in given.sent(kind).items():
            if version and delivery.version == version and (target not in sent or sent[target].version != version):
                sent[target] = delivery


def _answers_of(step: StoredStep) -> object:
    return step.result, step.label, dict(step.result_sent), dict(step.label_sent)


def _imported_before(tx: Transaction, names: list[dict[str, str]]) -> tuple[dict[str, _Imported], dict[int, str]]:
    """And the present key of each conversation that they went to."""
    select = "SELECT step, conversation, labelled, lease FROM imported_steps WHERE step IN :names"
    rows = tx.rows(select, names=[name for own in names for name in own.values()])
    keys = tx.rows("SELECT id, key FROM conversations WHERE id IN :ids", ids=sorted({row[1] for row in rows}))
    return {name: _Imported(*row) for name, *row in rows}, dict(keys)


def _name_of(step: StoredStep, conversation: Conversation) -> str:
    """A backlog may hold the same step as the live service."""
    return step.id + "b" * conversation.backlog


def _keys_of(conversation: Conversation) -> list[str]:
    """Where its steps may be. The latest part of a conversation has the key that follows from its name."""
    key, names = conversation.key, [ConversationName(conversation.service, conversation.id, t) for t in (False, True)]
    latest = [name.backlog_key if conversation.backlog else name.key for name in names]
    return [key, _spare_key(key, conversation.steps[0].id), *latest]


def _spare_key(key: str, step: str) -> str:
    """It keeps the part that sampling goes by."""
    return key[:8] + digest_of(key, step)[8:]


def _limit_sizes(tx: Transaction, table: str, sizes: dict[str, int]) -> None:
    counted = tx.rows(f"SELECT key, bytes FROM {table} WHERE key IN :keys", keys=list(sizes))
    larger = [key for key, size in counted if size > sizes[key]]
    for size in {sizes[key] for key in larger}:
        keys = [key for key in larger if sizes[key] == size]
        tx.run(f"UPDATE {table} SET bytes = :size WHERE key IN :keys", size=size, keys=keys)
