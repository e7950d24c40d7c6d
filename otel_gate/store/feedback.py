"""Feedback, which may come before its conversation does. It waits a while for that, and is counted either way."""

import re
from collections.abc import Callable, Collection, Sequence

from otel_gate.model.batch import Batch, ConversationName
from otel_gate.model.conversation import Conversation
from otel_gate.model.feedback import Feedback
from otel_gate.model.log_record import WAIT_SECONDS
from otel_gate.settings import Settings
from otel_gate.store.database import Row, Table, Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.scope import IN_SCOPE, stored_name
from otel_gate.store.secret_hashes import recognise, stored_hashes
from otel_gate.store.totals import DAY

MOST_A_CONVERSATION = 20  # the newest, and negative ones first
MOST_UNATTACHED = 10_000
_ROW_BYTES = 300

_SHOWN = "name label score note is_negative"
_WANTED = "id service backlog key trace_id span_id response_id"
FEEDBACK = Table("feedback", "id", f"{_WANTED[3:]} {_SHOWN} created expires", existing="keep")

# Of a conversation `c`: it has negative feedback that is no older than its waiting jobs.
DISLIKED = """c.id IN (SELECT conversation FROM feedback WHERE is_negative AND conversation IS NOT NULL) AND EXISTS (
    SELECT 1 FROM feedback f WHERE f.conversation = c.id AND is_negative AND f.created >= c.waiting_since)"""


def store(editor: Editor, batch: Batch, new: Collection[Feedback], settings: Settings) -> None:
    """Store the `new` feedback, and attach that and any other that the batch has brought a conversation for."""
    tx, backlog = editor.tx, batch.backlog
    tx.lock("feedback")
    expires, rows = tx.now + min(WAIT_SECONDS, settings.retention_days * DAY), list[Row]()
    for each in new:
        service, named = stored_name(each.service), each.conversation_id
        key = _key_of(ConversationName(each.service, named, is_trace=False), backlog) if named else ""
        # A conversation that has no id of its own goes by its trace's.
        trace_id = named if re.fullmatch("[0-9a-f]{32}", named) and not each.trace_id else each.trace_id
        shown = each.name, each.label, each.score, each.note, each.is_negative
        rows.append((each.id, service, backlog, key, trace_id, each.span_id, each.response_id, *shown, tx.now, expires))
        editor.totals.count((service, backlog), "feedback", "not_stored")
    tx.insert(FEEDBACK, rows)
    names = {record.name for record in batch.records} | {update.home for update in batch.updates}
    traces = {record.step.trace_id for record in batch.records} | {update.trace_id for update in batch.updates}
    waiting = tx.rows(
        f"""SELECT {_WANTED.replace(" ", ", ")} FROM feedback WHERE conversation IS NULL AND expires >= :now
            AND (id IN :ids OR key IN :keys OR trace_id IN :traces)""",
        ids=[each.id for each in new],
        keys=[_key_of(name, backlog) for name in names],
        traces=list(traces - {""}),
    )
    responses = _by_response(tx, [row[6] for row in waiting if row[6] and not (row[3] or row[4])])
    for row in waiting:
        if (found := _conversation_of(tx, *row[1:6]) or responses.get((row[1], bool(row[2]), row[6]))) is not None:
            _attach(editor, row, found)


def is_any_unattached(tx: Transaction) -> bool:
    return bool(tx.rows("SELECT 1 FROM feedback WHERE conversation IS NULL LIMIT 1"))


def detach(editor: Editor, trace: Conversation) -> None:
    """From a trace that is joining a conversation, in which `store` will find it again."""
    for service, backlog in editor.tx.rows(
        "SELECT service, backlog FROM feedback WHERE conversation = :id", id=trace.row_id
    ):
        _count(editor, service, backlog, attached=-1)
    update = "UPDATE feedback SET conversation = NULL, trace_id = :trace WHERE conversation = :id"
    editor.tx.run(update, id=trace.row_id, trace=trace.id)


def of(tx: Transaction, conversation: Conversation) -> list[Feedback]:
    """Oldest first."""
    select = f"""SELECT id, service, span_id, {_SHOWN.replace(" ", ", ")} FROM feedback
        WHERE conversation = :id AND expires >= :now ORDER BY created, id"""
    return [
        Feedback(id, service, conversation.id, "", span_id, "", name, label, score, note, bool(is_negative))
        for id, service, span_id, name, label, score, note, is_negative in tx.rows(select, id=conversation.row_id)
    ]


def rows_of(tx: Transaction, conversation: Conversation) -> list[Row]:
    select = f"SELECT {', '.join(FEEDBACK.columns)} FROM feedback WHERE conversation = :id"
    return tx.rows(select, id=conversation.row_id)


def copy(tx: Transaction, rows: Sequence[Row], conversation: int) -> None:
    """Another queue's, whose totals have counted them."""
    tx.insert(FEEDBACK, rows)
    attach = "UPDATE feedback SET conversation = :conversation WHERE id IN :ids AND conversation IS NULL"
    tx.run(attach, conversation=conversation, ids=[row[0] for row in rows])


def mask(tx: Transaction, conversation: int, by: Callable[[str], str]) -> None:
    for id, *texts in _texts(tx, conversation):
        if (masked := [*map(by, texts)]) != texts:
            update = "UPDATE feedback SET name = :name, label = :label, note = :note WHERE id = :id"
            tx.run(update, id=id, name=masked[0], label=masked[1], note=masked[2])


def expire(tx: Transaction, now: float) -> None:
    newest = "SELECT id FROM feedback WHERE conversation IS NULL ORDER BY created DESC LIMIT :most"
    tx.run("DELETE FROM feedback WHERE expires < :trusted", trusted=now)
    tx.run(f"DELETE FROM feedback WHERE conversation IS NULL AND id NOT IN ({newest})", most=MOST_UNATTACHED)


def erase(tx: Transaction, keys: Collection[str]) -> None:
    """Feedback does not say whose it is, so all of a conversation's goes with any one person's steps."""
    owners = "SELECT id FROM conversations WHERE key IN :keys"
    tx.run(f"DELETE FROM feedback WHERE conversation IN ({owners})", keys=list(keys))


def erase_unattached(tx: Transaction) -> None:
    tx.run(f"DELETE FROM feedback WHERE conversation IS NULL AND {IN_SCOPE}")


def _conversation_of(tx: Transaction, service: str, backlog: bool, key: str, trace_id: str, span_id: str) -> int | None:
    """An evaluator is often a service of its own. It can point at another's span, but not name its conversation."""
    found = tx.column("SELECT id FROM conversations WHERE key = :key", key=key) if key else []
    if not found and trace_id:
        found = tx.column(
            """SELECT id FROM steps JOIN conversations ON id = conversation
            WHERE trace_id = :trace AND backlog = :backlog AND (span_id = :span OR service = :service)
            ORDER BY span_id = :span DESC, id DESC LIMIT 1""",
            **{"trace": trace_id, "span": span_id, "service": service, "backlog": bool(backlog)},
        )
    return found[0] if found else None


def _by_response(tx: Transaction, responses: list[str]) -> dict[tuple[str, bool, str], int]:
    """No index serves this, as few evaluators name nothing else."""
    select = """SELECT service, backlog, response_id, id FROM steps JOIN conversations ON id = conversation
        WHERE response_id IN :responses ORDER BY id"""
    rows = tx.rows(select, responses=responses) if responses else []
    return {(service, bool(backlog), response): id for service, backlog, response, id in rows}


def _attach(editor: Editor, row: Row, conversation: int) -> None:
    """From now on it is kept for as long as the conversation's own text is."""
    tx, own = editor.tx, "FROM feedback WHERE conversation = :conversation"
    retention = """SELECT retention FROM services JOIN conversations USING (service, backlog)
        WHERE conversations.id = :conversation"""
    tx.run(
        f"""UPDATE feedback SET conversation = :conversation, created = :now,
            expires = coalesce(({retention}) + :now, expires) WHERE id = :id""",
        conversation=conversation,
        id=row[0],
    )
    if hashes := stored_hashes(tx, conversation):
        texts = [text for _, *each in _texts(tx, conversation) for text in each]
        mask(tx, conversation, recognise(hashes, (), texts).mask)
    kept = f"SELECT id {own} ORDER BY is_negative DESC, created DESC LIMIT {MOST_A_CONVERSATION}"
    if tx.row(f"SELECT count(*) {own}", conversation=conversation)[0] > MOST_A_CONVERSATION:
        tx.run(f"DELETE {own} AND id NOT IN ({kept})", conversation=conversation)
    else:
        size = f"SELECT {_ROW_BYTES} + length(note) FROM feedback WHERE feedback.id = :id"
        grow = f"UPDATE conversations SET bytes = bytes + ({size}) WHERE id = :conversation"
        tx.run(grow, conversation=conversation, id=row[0])
    _count(editor, row[1], row[2], attached=1)


def _texts(tx: Transaction, conversation: int) -> Sequence[Row]:
    return tx.rows("SELECT id, name, label, note FROM feedback WHERE conversation = :id", id=conversation)


def _count(editor: Editor, service: str, backlog: bool, attached: int) -> None:
    editor.totals.count((service, bool(backlog)), "feedback", "attached", attached)
    editor.totals.count((service, bool(backlog)), "feedback", "not_stored", -attached)


def _key_of(name: ConversationName, backlog: bool) -> str:
    return name.backlog_key if backlog else name.key
