"""Labels given on the page. Each can be undone by whoever gave it, and none overwrites one that they did not see."""

import secrets
import threading
import time
from typing import NamedTuple

from msgspec.structs import replace

from otel_gate.model.conversation import Label, StoredStep
from otel_gate.model.errors import GateError
from otel_gate.model.recent import Recent
from otel_gate.review.replies import Fields, NotFound
from otel_gate.store.labels import LabelChanged, set_labels
from otel_gate.store.queue import Queue

LONGEST_NOTE = 2_000
_UNDOABLE = 1_000


class Mark(NamedTuple):
    id: str
    key: str
    before: StoredStep
    after: StoredStep
    page: str  # where it was made
    is_undone: bool = False


class Marks:
    def __init__(self) -> None:
        self._made: Recent[tuple[str, str], Mark] = Recent(_UNDOABLE)  # by reviewer and id
        self._lock = threading.Lock()

    def latest(self, fields: Fields) -> Mark | None:
        mark = self._made.get((fields["reviewer"], fields["undo"])) if "undo" in fields else None
        return None if mark is None or mark.is_undone else mark

    def make(self, queue: Queue, key: str, step: StoredStep, fields: Fields, page: str) -> Mark:
        """A form has an id, so that sending it twice is sending it once."""
        label, id = _label_in(fields), fields.get("form", "")[:64]
        with self._lock:
            made = self._made.get((fields["reviewer"], id))
            if made and not made.is_undone and made.after.id == step.id and _says_the_same(made.after.label, label):
                return made
            if fields.get("seen", version := str(step.version_of("label"))) != version:
                raise LabelChanged("someone else has changed this step's label meanwhile")
            if not set_labels(queue, {key: {step.id: label}}, seen={step.id: step.version_of("label")}):
                raise NotFound("This step is no longer in the queue, so it was not labelled.")
            mark = Mark(secrets.token_hex(6) if made or not id else id, key, step, replace(step, label=label), page)
            self._made.put((fields["reviewer"], mark.id), mark)
            return mark

    def undo(self, queue: Queue, fields: Fields) -> Mark:
        with self._lock:
            if (mark := self._made.get(name := (fields["reviewer"], fields.get("undo", "")))) is None:
                raise NotFound("This change can no longer be undone here. Open the step to change or remove its label.")
            if not mark.is_undone:
                seen = {mark.after.id: mark.after.version_of("label")}
                set_labels(queue, {mark.key: {mark.before.id: mark.before.label}}, is_undo=True, seen=seen)
                self._made.put(name, mark._replace(is_undone=True))
            return mark


def _says_the_same(one: Label | None, other: Label | None) -> bool:
    return (one and (one.outcome, one.note)) == (other and (other.outcome, other.note))


def _label_in(fields: Fields) -> Label | None:
    note = fields.get("note", "").strip()
    if len(note) > LONGEST_NOTE:
        raise GateError(f"note: keep it to {LONGEST_NOTE:,} characters")
    match fields.get("mark"):
        case "pass" | "fail" as outcome:
            return Label(outcome, time.time(), note)
        case "remove":
            return None
    raise GateError("mark: choose from pass, fail, remove")
