"""Deleting: what has expired, and what someone has purged. A message lasts for as long as a step that saw it."""

from collections.abc import Collection
from functools import reduce
from operator import or_

from msgspec.structs import replace

from otel_gate.conversations.threads import threads_of
from otel_gate.model.conversation import DELETED, GAP, UNJUDGED_STATES, Conversation, Line, State, StoredStep
from otel_gate.store import jobs
from otel_gate.store.database import Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.totals import Account

SWEEP = 200  # conversations in one transaction
JUMP_SECONDS = 3600
JUMP_CONFIRMED_SECONDS = 600


def trusted_time(tx: Transaction) -> float:
    """The time by which things may be deleted. A leap of the clock is believed only once it has lasted."""
    now, stored = tx.now, tx.row("SELECT trusted_time, leap_seen FROM queue")
    trusted, leap = stored[0] or now - 60, stored[1]
    if leap and now >= leap + JUMP_CONFIRMED_SECONDS:
        trusted, leap = leap, 0.0
    if is_believed := now <= trusted + JUMP_SECONDS:
        trusted, leap = max(now, trusted) if leap or now >= trusted + 60 else trusted, 0.0  # so it changes seldom
    else:
        leap = min(leap or now, now)
    if [trusted, leap] != list(stored):
        tx.run("UPDATE queue SET trusted_time = :trusted, leap_seen = :leap", trusted=trusted, leap=leap)
    return now if is_believed else trusted


def retentions(tx: Transaction) -> dict[Account, float]:
    """For how many seconds each service's steps are kept."""
    rows = tx.rows("SELECT service, backlog, retention FROM services")
    return {(service, bool(backlog)): seconds for service, backlog, seconds in rows}


def expire(editor: Editor, now: float) -> tuple[int, bool]:
    """Returns how many jobs were lost, and whether more may be left to do."""
    due = editor.tx.rows(
        """SELECT key, retention FROM services s CROSS JOIN conversations c
        WHERE c.service = s.service AND c.backlog = s.backlog AND oldest < :trusted - retention
            AND key NOT IN (SELECT key FROM leases) LIMIT :limit""",
        trusted=now,
        limit=SWEEP,
    )
    lost, seconds = 0, dict(due)
    for key, conversation in editor.load(seconds).items():
        lost += (count := drop_expired(conversation, now - seconds[key]))
        editor.totals.count(conversation.account, "lost", "expired", count)
        editor.counter.lose(key, "expired" if count else "")
        editor.save(conversation)
    return lost, len(due) == SWEEP


def drop_expired(conversation: Conversation, since: float) -> int:
    """Returns how many unjudged jobs went. A result that was given later outlasts its step's text."""
    old = [step for step in conversation.steps if step.text_since < since and not step.label]
    if not old or conversation.lease:
        return 0
    _keep_for_labels(conversation)
    lost = [step for step in old if step.state in UNJUDGED_STATES]
    for job in lost:
        jobs.withdraw(conversation, job)
    for step in old:
        step.saw = 0
    _keep_only(conversation, [step for step in conversation.steps if step.label or step.kept_since >= since])
    return len(lost)


def purge(editor: Editor, conversation: Conversation, steps: Collection[str], *, erase: bool = False) -> int:
    """Delete these steps, and return how many were jobs. To `erase` is to spare neither a lease nor shared text."""
    gone = [step for step in conversation.steps if step.id in steps and (erase or step.state is not State.LEASED)]
    lost = sum(step.state not in (None, State.DONE) for step in gone)
    editor.totals.count(conversation.account, "lost", "purged", lost)
    editor.counter.lose(conversation.key, "purged" if lost else "")
    instructions = sum({1 << line.message for line in conversation.lines if line.role == "instructions"})
    erased, ids = (_seen_by(gone) & ~instructions if erase else 0), {step.id for step in gone}
    kept = [step for step in conversation.steps if step.id not in ids]
    for step in kept:
        step.saw &= ~erased
    _keep_only(conversation, kept)
    if erase:
        conversation.end_user = next((user for step in kept if (user := step.end_user or conversation.end_user)), "")
    if not conversation.listed_steps:
        editor.counter.end(conversation.key)
    jobs.rank_again(conversation)
    editor.save(conversation)
    return sum(step.state is not None for step in gone)


def _keep_for_labels(conversation: Conversation) -> None:
    """A span may show only its own call, or the newest message. Such a step also saw the rest of its turn."""
    if not any(step.label for step in conversation.steps):
        return
    steps = {step.id: step for step in conversation.steps}
    for thread in threads_of(conversation):
        turn = instructions = 0
        for before, line in zip([GAP, *thread], thread, strict=False):
            if line.role == "instructions":
                instructions = instructions * (before.role == "instructions") | 1 << line.message
            turn = turn * (line.role != "user" or before.role == "user") | 1 << line.message
            if step := steps.get(line.step):
                turn |= step.saw
                step.saw = turn | instructions if step.label else step.saw


def _keep_only(conversation: Conversation, steps: list[StoredStep]) -> None:
    """And the messages that they saw. A deleted one leaves its place in the tree, and nothing else."""
    seen, ids, lines = _seen_by(steps), {step.id for step in steps}, list[Line]()
    gone = {line.digest for line in conversation.lines if line.message and not seen >> line.message & 1}
    for line in conversation.lines:
        step = line.step if not line.step or line.step in ids else DELETED + line.step.removeprefix(DELETED)
        under = tuple(digest for digest in line.under if digest not in gone)
        if line.digest in gone:
            line = Line(GAP.digest, line.role, GAP.tokens, line.at, back=line.back, origin=line.origin)
        lines.append(replace(line, step=step, under=under, asked="" if line.asked in gone else line.asked))
    conversation.steps, conversation.lines = steps, lines


def _seen_by(steps: list[StoredStep]) -> int:
    return reduce(or_, (step.saw for step in steps), 0)
