"""Joins the log records among the files to their spans, in whatever order the files have them.

Spans stream through until one lacks content. From there on they wait, in order, until every file has been read.
"""

import pickle
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from otel_gate.dialects import read_step
from otel_gate.dialects.evaluations import feedback_of
from otel_gate.dialects.logs import lacks_content, named_parts, with_content
from otel_gate.formats.json_file import InputBatch
from otel_gate.formats.skipped import Skipped
from otel_gate.model.errors import GateError
from otel_gate.model.feedback import Feedback
from otel_gate.model.log_record import ContentPart, LogRecord
from otel_gate.model.span import Span

MEMORY_BYTES = 16 << 20
# A span that has one of these has its content, which saves reading it to find out.
_OUTPUTS = frozenset(
    ("gen_ai.output.messages", "gen_ai.tool.call.result", "output.value", "traceloop.entity.output", "gate.output")
)
_CREATE = """CREATE TABLE parts (span TEXT, id TEXT, kind TEXT, text BLOB, time TEXT, is_joined INTEGER DEFAULT 0,
    UNIQUE (span, id))"""


def with_logs(batches: Iterable[InputBatch], skipped: Skipped, feedback: list[Feedback]) -> Iterator[InputBatch]:
    """The batches of spans and flat records. Adds to `feedback`."""
    try:
        with closing(sqlite3.connect("")) as parts, tempfile.SpooledTemporaryFile(MEMORY_BYTES) as held:
            parts.execute(_CREATE)
            waiting, has_parts = 0, False
            for batch in batches:
                if isinstance(batch[0], LogRecord):
                    has_parts |= _keep(parts, batch)
                    feedback += filter(None, map(feedback_of, batch))
                elif waiting or has_parts or any(map(_may_be_in_logs, batch)):
                    pickle.dump(batch, held)
                    waiting += 1
                else:
                    yield batch
            held.seek(0)
            for _ in range(waiting):
                batch = pickle.load(held)
                yield [_joined(parts, span) for span in batch] if has_parts and isinstance(batch[0], Span) else batch
            [[skipped.unjoined_calls]] = parts.execute("SELECT count(DISTINCT span) FROM parts WHERE NOT is_joined")
    except sqlite3.Error as error:
        raise GateError(f"the log records could not be kept in the temporary folder: {error}") from error


def _may_be_in_logs(span: Any) -> bool:
    if not isinstance(span, Span) or not _OUTPUTS.isdisjoint(span.attributes):
        return False
    try:
        step = read_step(span)
    except Exception:  # the gate says so when it reads the span
        return False
    return step is not None and (lacks_content(step) or (step.kind == "model" and step.error is not None))


def _keep(parts: sqlite3.Connection, records: list[LogRecord]) -> bool:
    rows = [
        (record.trace_id + record.span_id, part.id, part.kind, part.text.encode(errors="replace"), str(part.time))
        for record, part in named_parts(records)
    ]
    parts.executemany("INSERT OR IGNORE INTO parts (span, id, kind, text, time) VALUES (?, ?, ?, ?, ?)", rows)
    return bool(rows)


def _joined(parts: sqlite3.Connection, span: Span) -> Span:
    key = [span.trace_id + span.span_id]
    rows = parts.execute("SELECT kind, text, time FROM parts WHERE span = ? ORDER BY rowid", key).fetchall()
    if not rows:
        return span
    parts.execute("UPDATE parts SET is_joined = 1 WHERE span = ?", key)
    return with_content(span, [ContentPart(kind, text.decode(), int(time)) for kind, text, time in rows]) or span
