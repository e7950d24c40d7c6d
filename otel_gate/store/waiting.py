"""Steps whose content may yet come in log records, and the records and spans that wait for each other."""

from collections import Counter
from collections.abc import Collection, Sequence

from otel_gate.model.batch import Batch, StepCount
from otel_gate.model.log_record import WAIT_SECONDS, WaitingRow
from otel_gate.settings import Settings
from otel_gate.store.database import Table, Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.scope import OWN_SERVICE, stored_name
from otel_gate.store.totals import DAY

BYTES_A_MEGABYTE = 50_000  # of queue_megabytes
_ROW_BYTES = 150
_SLACK_SECONDS = 60  # a step outlasts the gate's own wait, which may end in a commit that is slow

_AWAITED = Table("awaited_steps", "step", "verdict lost day expires", existing="keep")
_CONTENT = Table("waiting_content", "step part", "service expires bytes text", existing="keep")


def await_steps(tx: Transaction, counts: Sequence[tuple[StepCount, int]]) -> None:
    """Note how these were counted, and on which day."""
    expires = tx.now + WAIT_SECONDS + _SLACK_SECONDS
    tx.insert(_AWAITED, [(count.step, count.verdict, count.lost, day, expires) for count, day in counts])


def take_awaited(tx: Transaction, steps: list[str]) -> dict[str, tuple[str, str, int]]:
    """The verdict, loss and day that each was counted with. Only one caller ever gets a step's."""
    if not steps:
        return {}
    tx.lock("awaited")
    rows = tx.rows("SELECT step, verdict, lost, day FROM awaited_steps WHERE step IN :steps", steps=steps)
    tx.delete(_AWAITED, [row[:1] for row in rows])
    return {step: (verdict, lost, day) for step, verdict, lost, day in rows}


def store(tx: Transaction, batch: Batch, settings: Settings) -> None:
    """After the batch's steps have been counted. Nothing waits for a step that is counted and has its content."""
    if batch.joined:
        tx.run("DELETE FROM waiting_content WHERE step IN :steps", steps=batch.joined)
    if batch.waiting:
        select = """SELECT step FROM counted_steps c WHERE step IN :steps
            AND NOT EXISTS (SELECT 1 FROM awaited_steps a WHERE a.step = c.step)"""
        done = {*batch.joined, *tx.column(select, steps=list({row.step for row in batch.waiting}))}
        expires = tx.now + min(WAIT_SECONDS, settings.retention_days * DAY)
        rows = [row for row in batch.waiting if row.step not in done]
        tx.insert(_CONTENT, [(r.step, r.part, stored_name(r.service), expires, _size(r), r.text) for r in rows])


def pairs(tx: Transaction, steps: Collection[str]) -> list[WaitingRow]:
    """All the rows of those steps that have both a span and a record."""
    both = "SELECT step FROM waiting_content WHERE step IN :steps GROUP BY step HAVING min(part) = '' AND count(*) > 1"
    return _rows(tx, both, steps=list(steps))


def newest(tx: Transaction, most_bytes: int) -> list[WaitingRow]:
    """All the rows of as many of the latest steps as fit."""
    return _rows(tx, f"SELECT step FROM ({_sizes('expires > :now')}) AS sized WHERE total <= :most", most=most_bytes)


def expire(editor: Editor, now: float, settings: Settings, services: Collection[str]) -> None:
    """These services' rows are also held to their share of the queue's size."""
    tx = editor.tx
    tx.run("DELETE FROM awaited_steps WHERE expires < :trusted", trusted=now)
    _drop(editor, "expired", "SELECT step FROM waiting_content WHERE expires < :trusted", trusted=now)
    if services:
        over = f"SELECT step FROM ({_sizes('service IN :written')}) AS sized WHERE total > :most"
        most = int(settings.queue_megabytes * BYTES_A_MEGABYTE)
        _drop(editor, "shed", over, most=most, written=list(map(stored_name, services)))


def erase(editor: Editor) -> None:
    """A record does not say whose it is, so erasing one person's data takes all that waits."""
    _drop(editor, "purged", f"SELECT step FROM waiting_content WHERE {OWN_SERVICE}")


def _size(row: WaitingRow) -> int:
    return _ROW_BYTES + len(row.text.encode(errors="replace"))


def _sizes(where: str) -> str:
    """Each step, with the bytes that it and all later ones take."""
    total = "sum(sum(bytes)) OVER (ORDER BY max(id) DESC) AS total"
    return f"SELECT step, {total} FROM waiting_content WHERE {where} GROUP BY step"


def _rows(tx: Transaction, steps_query: str, **values: object) -> list[WaitingRow]:
    select = f"SELECT step, part, service, text FROM waiting_content WHERE step IN ({steps_query}) ORDER BY id"
    return [WaitingRow(*row) for row in tx.rows(select, **values)]


def _drop(editor: Editor, reason: str, steps_query: str, **values: object) -> None:
    """A span that goes has been counted already, as a step with no content."""
    rows = editor.tx.rows(f"SELECT id, service, part FROM waiting_content WHERE step IN ({steps_query})", **values)
    for service, count in Counter(service for _, service, part in rows if part).items():
        editor.totals.count((service, False), "unjoined", reason, count)
    if rows:
        editor.tx.run("DELETE FROM waiting_content WHERE id IN :ids", ids=[row[0] for row in rows])
