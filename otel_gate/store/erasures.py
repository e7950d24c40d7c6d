"""Keeping out what an erased person said earlier, which a service or a Collector may still be holding."""

import re

from otel_gate.model.batch import Batch, StepRecord
from otel_gate.model.conversation import digest_of
from otel_gate.store.database import Table, Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.scope import stored_name

KEPT_SECONDS = 7 * 86400
EVERY_NAME = "*"  # in place of a service

_ERASURES = Table("erasures", "user_digest service", "at")
_MASKED = re.compile(r"(?s).* ([0-9a-f]{16})").fullmatch  # such an id ends with the digest of the real one


def record(tx: Transaction, user: str, services: list[str]) -> None:
    names = {stored_name(service) for service in services} or {EVERY_NAME}
    tx.insert(_ERASURES, [(_digest(user), name, tx.now) for name in sorted(names)])


def forget_before(tx: Transaction, trusted_now: float) -> None:
    tx.run("DELETE FROM erasures WHERE at < :oldest", oldest=trusted_now - KEPT_SECONDS)


def without_erased(editor: Editor, batch: Batch) -> list[StepRecord]:
    if not (users := {user: _digest(user) for user in {each.step.end_user for each in batch.records} if user}):
        return batch.records
    select = "SELECT user_digest, service, at FROM erasures WHERE user_digest IN :digests"
    if not (times := {(user, name): at for user, name, at in editor.tx.rows(select, digests=list(users.values()))}):
        return batch.records
    kept = []
    for each in batch.records:
        user, service = users.get(each.step.end_user), stored_name(each.name.service)
        if each.step.at > max(times.get((user, name), -1.0) for name in (service, EVERY_NAME)):
            kept.append(each)
        elif each.step.state:
            editor.totals.count((service, batch.backlog), "lost", "purged")
    return kept


def _digest(user: str) -> str:
    return masked[1] if (masked := _MASKED(user)) else digest_of(user)
