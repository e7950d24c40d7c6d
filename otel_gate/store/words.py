"""What a search reads: each distinct word of a conversation, once, in one plain row.

A search looks for its words inside these, so it finds parts of words, and needs no spaces in Chinese or Japanese.
The engines' own text indexes split words differently, and SQLite's keeps those of deleted rows.
"""

from collections.abc import Iterable

from otel_gate.model.conversation import Conversation
from otel_gate.model.pacing import pause
from otel_gate.store.conversations import load_texts
from otel_gate.store.database import Row, Table, Transaction

WORDS = Table("words", "conversation", "words")

_SEPARATORS = b'\0"(),:;<=>?![\\]`{|}*'  # not those inside ids, addresses and numbers
_AS_SPACES = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS))


def words_in(texts: Iterable[str]) -> set[bytes]:
    return set(" ".join(texts).casefold().encode(errors="replace").translate(_AS_SPACES).split())


def remarks_of(conversation: Conversation) -> set[str]:
    """What can be searched for beside its messages."""
    remarks = {conversation.id, conversation.end_user}
    for step in conversation.steps:
        remarks.update((step.trace_id, step.span_id, step.end_user))
        if step.result or step.label or step.findings:
            remarks.update(finding.what for finding in step.findings)
            remarks.update((step.label.note if step.label else "", (step.result and step.result.explanation) or ""))
    return remarks - {""}


class WordIndex:
    """The changes of one transaction. Instructions are left out, since every conversation shares them."""

    def __init__(self, tx: Transaction, new_texts: dict[str, str]) -> None:
        self._tx, self._new_texts = tx, new_texts
        self._words: dict[int, set[bytes]] = {}
        self._stored: list[int] = []  # those that have a row already
        self._rebuilt: list[Conversation] = []

    def add(self, conversation: Conversation, texts: list[str], is_new: bool) -> None:
        if texts:
            self._words[conversation.row_id] = words_in(texts)
            self._stored += [] if is_new else [conversation.row_id]

    def rebuild(self, conversation: Conversation) -> None:
        self._rebuilt.append(conversation)
        self._stored.append(conversation.row_id)

    def rows(self) -> tuple[list[Row], dict[int, int]]:
        """And by how many bytes each has grown."""
        select = "SELECT conversation, words FROM words WHERE conversation IN :ids"
        old = {
            owner: text.encode() for owner, text in (self._tx.rows(select, ids=self._stored) if self._stored else ())
        }
        new = {}
        for owner, words in self._words.items():
            pause()
            if words := words.difference(old.get(owner, b"").split()):
                new[owner] = b" ".join([old.get(owner, b""), *words])
        texts = load_texts(self._tx, self._rebuilt) | self._new_texts if self._rebuilt else {}
        for conversation in self._rebuilt:
            lines = [line for line in conversation.lines if line.message and line.role != "instructions"]
            said = [text for line in lines for text in (line.tool, texts.get(line.digest, ""))]
            new[conversation.row_id] = b" ".join(words_in([*said, *remarks_of(conversation)]))
        growth = {owner: len(words) - len(old.get(owner, b"")) for owner, words in new.items()}
        return [(owner, words.decode()) for owner, words in new.items()], growth
