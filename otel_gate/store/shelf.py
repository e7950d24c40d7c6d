"""Conversations as records. Whatever is loaded and saved here has its indexes, counters and texts kept in step."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import msgspec

from otel_gate.model.conversation import Conversation, Texts, digest_of
from otel_gate.model.pacing import pause
from otel_gate.store import catalog, history, indexes, owed
from otel_gate.store.backend import Transaction, encode

# A conversation takes this much more than its records: its index entries, and the unused ends of pages.
OVERHEAD_BYTES, OVERHEAD_FACTOR = 1200, 1.15

_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_decode_conversation = msgspec.json.Decoder(Conversation).decode
_decode_texts = msgspec.json.Decoder(dict[str, str]).decode

log = logging.getLogger(__name__)


class _Stored(NamedTuple):
    """What the store holds for a conversation, beside its own record."""

    entries: dict[str, float]
    counts: Counter[str]
    digests: set[str]
    instructions: set[str]
    calls: set[str]
    sums: history.Sums
    facets: Counter[tuple[Any, ...]]


_NOTHING = _Stored({}, Counter(), set(), set(), set(), history.Sums(float), Counter())


class Shelf:
    """Use it as a context manager, within one transaction."""

    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self._stored: dict[str, _Stored] = {}
        # Instructions are shared, so what becomes of them is known only at the end. These are by service and digest.
        self._wanted: dict[tuple[str, str], str] = {}
        self._left: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def __enter__(self) -> "Shelf":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._settle_instructions()

    def load(self, keys: Iterable[str]) -> dict[str, Conversation]:
        """Those of the conversations that exist, to be changed and saved."""
        found = {}
        for conversation, size in _decoded(self.tx, keys):
            found[conversation.key] = conversation
            self._stored[conversation.key] = _stored(conversation, size)
        return found

    def load_listed(self, index_names: list[str], keys: list[str]) -> list[Conversation]:
        """The same for keys that were found in these indexes, less any that have left them since, or are damaged."""
        loaded = self.load(keys)
        found = {key: each for key, each in loaded.items() if self._stored[key].entries.keys() & index_names}
        self.tx.entries |= {(index, key): None for key in keys if key not in found for index in index_names}
        return list(found.values())

    def size_of(self, conversation: Conversation) -> int:
        return sum(count for name, count in self._stored[conversation.key].counts.items() if name.startswith("bytes/"))

    def save(self, conversation: Conversation, texts: Texts | None = None, *, keep_history: bool = False) -> None:
        """`texts` has those of its new lines. A conversation that has no steps left is deleted.

        `keep_history` is for steps that are deleted although they did happen, and so still count in the failure rate.
        """
        before = self._stored.get(conversation.key, _NOTHING)
        if keep_history:
            before = before._replace(sums=history.sums_of(conversation))
        if not conversation.steps:
            self.tx.records |= dict.fromkeys([f"c/{conversation.key}", *(f"t/{page}" for page in conversation.pages)])
            self._change(conversation, before, _NOTHING)
            return
        if texts:
            self._add_texts(conversation, texts, before)
        self.tx.records[f"c/{conversation.key}"] = record = encode(conversation)
        self._change(conversation, before, _stored(conversation, len(record)))

    def rename(self, conversation: Conversation, key: str) -> None:
        """Save it under another key, with its texts where they are."""
        before = self._stored.get(conversation.key, _NOTHING)
        self.tx.records[f"c/{conversation.key}"] = None
        self._change(conversation, before, _NOTHING)
        conversation.key = key
        self.save(conversation)

    def count(self, service: str, name: str, amount: float = 1) -> None:
        if amount:
            self.tx.additions[f"counts/{service}", name] += amount

    def _add_texts(self, conversation: Conversation, texts: Texts, before: _Stored) -> None:
        page = {}
        for line in conversation.lines:
            if line.digest and line.digest not in before.digests:
                if line.role == "instructions":
                    self._wanted[conversation.service, line.digest] = texts[line.digest]
                else:
                    page[line.digest] = texts[line.digest]
        if page:
            # Names that begin with the time are stored side by side.
            name = f"{int(self.tx.now):x}{digest_of(conversation.steps[0].id, repr(self.tx.now), *page)}"
            conversation.pages.append(name)
            pause()
            self.tx.records[f"t/{name}"] = record = encode(page)
            pause()
            conversation.page_bytes += len(record)

    def _change(self, conversation: Conversation, before: _Stored, after: _Stored) -> None:
        key, service, tx = conversation.key, conversation.service, self.tx
        for index in before.entries.keys() | after.entries.keys():
            if before.entries.get(index) != after.entries.get(index):
                tx.entries[index, key] = after.entries.get(index)
        for name in before.counts.keys() | after.counts.keys():
            self.count(service, name, after.counts[name] - before.counts[name])
        for cohort in before.sums.keys() | after.sums.keys():
            history.add(tx, service, *cohort, after.sums.get(cohort, 0.0) - before.sums.get(cohort, 0.0))
        for facet in before.facets.keys() | after.facets.keys():
            if change := after.facets[facet] - before.facets[facet]:
                tx.additions[catalog.counters_of(service), encode(facet).decode()] += change
        for call in before.calls ^ after.calls:
            tx.records[f"a/{call}"] = key.encode() if call in after.calls else None
        for digest in before.instructions - after.instructions:
            self._left[service, digest].add(key)
        self._stored[key] = after

    def _settle_instructions(self) -> None:
        """Store those that are new, and delete those that no conversation uses any more."""
        tx = self.tx
        unused = [shared for shared, leavers in self._left.items() if self._is_unused(*shared, leavers)]
        changing = [*self._wanted, *unused]
        keys = [_instructions_key(*shared) for shared in changing]
        for (service, digest), key, record in zip(changing, keys, tx.get(keys), strict=True):
            if record is None and (service, digest) not in unused:
                tx.records[key] = record = encode({digest: self._wanted[service, digest]})
                self.count(service, "bytes/instructions", int(len(record) * OVERHEAD_FACTOR))
            elif record is not None and (service, digest) in unused and key not in tx.records:
                tx.records[key] = None
                self.count(service, "bytes/instructions", -int(len(record) * OVERHEAD_FACTOR))

    def _is_unused(self, service: str, digest: str, leavers: set[str]) -> bool:
        index = indexes.users_of(service, digest)

        def has_other_users() -> bool:
            return any(key not in leavers for _, key in self.tx.range([index], len(leavers) + 1))

        if any(index in stored.entries for stored in self._stored.values()) or has_other_users():
            return False
        self.tx.guard(index)  # only now, or every new conversation would make this transaction run again
        return not has_other_users()


def read(tx: Transaction, keys: Iterable[str]) -> list[Conversation]:
    """Those of the conversations that exist, in order, only to be looked at."""
    return [conversation for conversation, _ in _decoded(tx, keys)]


def read_texts(tx: Transaction, conversations: Collection[Conversation]) -> dict[str, str]:
    """The texts of their lines. Any that is damaged, or was deleted just now, is missing."""
    keys = [f"t/{page}" for conversation in conversations for page in conversation.pages]
    keys += {_instructions_key(each.service, d) for each in conversations for d in indexes.instructions_of(each)}
    texts: dict[str, str] = {}
    for key, record in zip(keys, tx.get(keys), strict=True):
        try:
            texts |= _decode_texts(record) if record else {}
        except _DAMAGE:
            log.warning("the queue's record %s is damaged", key)
    return texts


def holders_of(tx: Transaction, calls: list[str]) -> dict[str, str]:
    """The key of the conversation whose jobs are in, or were answered by, each of these calls."""
    found = zip(calls, tx.get([f"a/{call}" for call in calls]), strict=True)
    return {call: key.decode() for call, key in found if key}


def _decoded(tx: Transaction, keys: Iterable[str]) -> Iterable[tuple[Conversation, int]]:
    names = [f"c/{key}" for key in dict.fromkeys(keys)]
    for name, record in zip(names, tx.get(names), strict=True):
        try:
            if record is not None:
                yield _decode_conversation(record), len(record)
        except _DAMAGE:  # one damaged record must not stop the rest from being judged or listed
            log.warning("the queue's record %s is damaged", name)


def _stored(conversation: Conversation, record_bytes: int) -> _Stored:
    size = int((record_bytes + conversation.page_bytes) * OVERHEAD_FACTOR) + OVERHEAD_BYTES
    listed = catalog.entries_of(conversation) | owed.entries_of(conversation)
    return _Stored(
        indexes.entries_of(conversation) | listed,
        indexes.counts_of(conversation, size + len(listed) * catalog.ENTRY_BYTES),
        {line.digest for line in conversation.lines},
        indexes.instructions_of(conversation),
        {step.asked for step in conversation.steps if step.asked},
        history.sums_of(conversation),
        catalog.counts_of(conversation),
    )


def _instructions_key(service: str, digest: str) -> str:
    return f"i/{digest}/{service}"
