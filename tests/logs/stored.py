"""What a queue holds, in a form that does not depend on ids, times or the door."""

from types import SimpleNamespace

from otel_gate.evidence.render import evidence_for_step
from otel_gate.settings import Settings
from otel_gate.store import open_queue, totals


def stored(location):
    with open_queue(Settings(queue=str(location)), "read") as queue:
        return stored_in(queue)


def stored_in(queue):
    conversations = list(queue.conversations())
    texts, events = queue.texts(conversations), queue.snapshot().events
    daily = {row[3]: row[4]["steps"] for row in queue.read(totals.read_daily) if row[4]["steps"]}
    lines = [line for each in conversations for line in each.lines]
    return SimpleNamespace(
        steps=[(step.verdict, step.rule, step.state) for each in conversations for step in each.steps],
        lines=[(line.role, texts.get(line.digest)) for line in lines if line.digest or line.step],
        evidence=[evidence_for_step(c, texts, step.id) for c in conversations for step in c.steps if step.state],
        counts=events["steps"],
        lost=events["lost"],
        daily=daily,
        charged=round(queue.balance().production, 9),
    )
