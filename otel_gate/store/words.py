"""What a search reads: each distinct word of a conversation, once, in one plain row.

A search looks for its words inside these, so it finds parts of words, and needs no spaces in Chinese or Japanese.
The engines' own text indexes split words differently, and SQLite's keeps those of deleted rows. The process that
searches makes these rows, so that a service pays nothing for them.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from otel_gate.store.conversations import WORDS
from otel_gate.store.database import Transaction
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.scope import IN_SCOPE

_SEPARATORS = b'\0"(),:;<=>?![\\]`{|}*'  # not those inside ids, addresses and numbers
_FOLDED = bytes.maketrans(_SEPARATORS, b" " * len(_SEPARATORS)).lower()
# Instructions are left out, since every conversation shares them.
_SEARCHED = " UNION ALL ".join(
    f"SELECT conversation, {text} FROM {table} WHERE conversation IN :ids"
    for table, text in {
        "messages": "tool || ' ' || text",
        "steps": "trace_id || ' ' || span_id",
        "results": "coalesce(explanation, '')",
        "labels": "note",
        "findings": "what",
    }.items()
)


def words_in(texts: Iterable[str]) -> str:
    """In order of first use, so that a search meets a common word early. Bytes split several times faster than text."""
    words = b" ".join([text.encode(errors="replace") for text in texts]).translate(_FOLDED).split()
    return unicodedata.normalize("NFKC", b" ".join(dict.fromkeys(words)).decode()).casefold().replace("\u2019", "'")


def terms_in(query: str) -> list[str]:
    """Longest first. The punctuation of a sentence is no part of a term, but that of an id or an address is."""
    parted = "".join(" " if unicodedata.category(c)[0] == "P" and not c.isascii() else c for c in words_in([query]))
    terms = (term.strip(".'") for term in words_in([parted]).split())
    return sorted(filter(None, terms), key=len, reverse=True)


def unindexed(queue: Queue) -> list[str]:
    select = f"SELECT key FROM conversations WHERE NOT is_indexed AND {IN_SCOPE} ORDER BY id"
    return queue.read(lambda tx: tx.column(select))


def index(queue: Queue, keys: list[str]) -> None:
    for start in range(0, len(keys), PAGE):
        queue.write(partial(_index, keys=keys[start : start + PAGE]))
        queue.let_others_write()


def _index(tx: Transaction, keys: list[str]) -> None:
    tx.lock_conversations(keys)
    texts = defaultdict[int, list[str]](list)
    names = tx.rows("SELECT id, name FROM conversations WHERE key IN :keys AND NOT is_indexed", keys=keys)
    for owner, text in [*names, *tx.rows(_SEARCHED, ids=[owner for owner, _ in names])]:
        texts[owner].append(text)
    tx.insert(WORDS, [(owner, words_in(own)) for owner, own in texts.items()])
    tx.run("UPDATE conversations SET is_indexed = TRUE WHERE id IN :ids", ids=list(texts))
