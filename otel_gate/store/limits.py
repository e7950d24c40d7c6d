"""Keeping some services within `queue_megabytes` and `queue_limit`. Labelled conversations count for neither."""

from typing import NamedTuple

from otel_gate.model.conversation import SAMPLE_SHARE, UNJUDGED_STATES
from otel_gate.settings import Settings
from otel_gate.store import jobs
from otel_gate.store.database import Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.intake import forget_counted
from otel_gate.store.retention import SWEEP
from otel_gate.store.scope import IN_SCOPE

CONVERSATION_BYTES_A_MEGABYTE = 860_000  # the rest is for the totals, and what has been counted lately

_UNJUDGED = "queued + over_budget + set_aside"
_FIRST_TO_GO = {
    "unjudged": f"{_UNJUDGED} > 0 AND (shed_as = 'unjudged' OR shed_as = 'settled' AND NOT drawn)"
    " ORDER BY id IN (SELECT conversation FROM feedback WHERE is_negative AND conversation IS NOT NULL),"
    " round(risk * 1000), id DESC",
    "settled": "shed_as = 'settled' ORDER BY newest, id",
    "sample": "shed_as = 'sample' ORDER BY key DESC",  # which is by sample_hash
}


class QueueSize(NamedTuple):
    bytes: int
    jobs: int  # unjudged
    results: int
    settled_bytes: int
    sample_bytes: int
    sample_jobs: int


class Room(NamedTuple):
    """What a writer may add before it has to measure the queue again, which reads a row for each conversation."""

    bytes: float = -1
    jobs: float = -1


def labelled_bytes(tx: Transaction) -> int:
    own = tx.row(f"SELECT sum(bytes) FROM conversations WHERE labels > 0 AND {IN_SCOPE}")[0]
    return int(own or 0) + instruction_bytes(tx, labelled=True)


def instruction_bytes(tx: Transaction, labelled: bool | None = None) -> int:
    """Of all instructions, of those that a label keeps, or of the others."""
    kept = """key IN (SELECT instructions FROM (SELECT DISTINCT conversation FROM labels) labelled CROSS JOIN messages m
        WHERE m.conversation = labelled.conversation AND role = 'instructions')"""
    which = {None: "", True: f"AND {kept}", False: f"AND NOT {kept}"}[labelled]
    return int(tx.row(f"SELECT sum(bytes) FROM instructions WHERE {IN_SCOPE} {which}")[0] or 0)


def shed(editor: Editor, settings: Settings, is_under_way: bool) -> tuple[int, Room | None]:
    """Returns how many jobs were lost, and the room that is left, or None if more is to be done.

    Shedding that `is_under_way` goes on to 1% under the limits. Results and unjudged jobs can each count on half.
    """
    editor.tx.lock("shedding")
    size, limit = _measure(editor.tx), settings.queue_limit
    most_bytes = settings.queue_megabytes * CONVERSATION_BYTES_A_MEGABYTE
    room = Room(min(most_bytes - size.bytes, most_bytes / 50), min(limit - max(size.jobs, size.results), limit / 50))
    excess_bytes, excess_jobs = size.bytes - most_bytes * 0.99, size.jobs - (limit - limit // 100)
    excess_results = size.results - (limit - limit // 100)
    if max(excess_bytes, excess_jobs, excess_results) <= 0 or (min(room) >= 0 and not is_under_way):
        return 0, room
    forget_counted(editor.tx, settings)  # a burst can fill the windows between two looks for what has expired
    sample_share = max(size.sample_bytes / most_bytes, size.sample_jobs / limit)
    if sample_share > SAMPLE_SHARE and _shrink_sample(editor, sample_share, size.sample_jobs):
        return 0, None
    results_first = excess_jobs <= 0 and (excess_results > 0 or size.settled_bytes > most_bytes / 2)
    wanted = int(max(excess_jobs, excess_results, excess_bytes / 2000)) + 1
    for kind in ("settled", "unjudged") if results_first else ("unjudged", "settled"):
        if first := _first_to_go(editor.tx, kind, wanted):
            break
    keys = []
    for key, its_bytes, unjudged, done in first:
        keys.append(key)
        excess_bytes -= its_bytes if kind == "settled" or not done else 0
        excess_jobs, excess_results = excess_jobs - unjudged, excess_results - done
        if max(excess_bytes, excess_jobs if kind == "unjudged" else excess_results) <= 0:
            break
    return _drop(editor, keys, whole=kind == "settled"), None if keys else Room(most_bytes / 50, limit / 50)


def _measure(tx: Transaction) -> QueueSize:
    def of(kind: str, amount: str) -> str:
        return f"sum(CASE WHEN shed_as = '{kind}' THEN {amount} END)"

    sums = f"sum(bytes), sum({_UNJUDGED}), sum(done), {of('settled', 'bytes')}, {of('sample', 'bytes')}"
    row = tx.row(f"SELECT {sums}, {of('sample', _UNJUDGED)} FROM conversations WHERE labels = 0 AND {IN_SCOPE}")
    size = QueueSize(*(int(amount or 0) for amount in row))
    return size._replace(bytes=size.bytes + instruction_bytes(tx, labelled=False))


def _first_to_go(tx: Transaction, kind: str, wanted: int) -> list[tuple[str, int, int, int]]:
    where = f"key NOT IN (SELECT key FROM leases) AND {IN_SCOPE} AND {_FIRST_TO_GO[kind]}"
    select = f"SELECT key, bytes, {_UNJUDGED}, done FROM conversations WHERE {where} LIMIT :limit"
    return tx.rows(select, limit=min(2 * SWEEP, wanted))


def _drop(editor: Editor, keys: list[str], whole: bool) -> int:
    lost, partly = 0, []
    for conversation in editor.load(keys, steps=False).values():
        summed = editor.stored_summary(conversation)
        if conversation.lease or summed.labels:  # since it was chosen
            continue
        editor.totals.count(conversation.account, "lost", "shed", summed.unjudged)
        editor.counter.lose(conversation.key, "shed")
        lost += summed.unjudged
        if whole or summed.listed == summed.unjudged:
            editor.delete(conversation)
        else:
            partly.append(conversation.key)
    for conversation in editor.load(partly).values():
        for job in conversation.jobs(*UNJUDGED_STATES):
            jobs.withdraw(conversation, job)
        editor.save(conversation)
    return lost


def _shrink_sample(editor: Editor, share: float, sample_jobs: int) -> bool:
    """Shedding by risk would bias the random sample, so that is spared. It gives way by its hash, which does not."""
    first = _first_to_go(editor.tx, "sample", int(sample_jobs * (1 - SAMPLE_SHARE / share) / 4) + 1)
    for conversation in editor.load(row[0] for row in first).values():
        conversation.chance, conversation.drawn = conversation.sample_hash, False
        editor.save(conversation)
    return bool(first)
