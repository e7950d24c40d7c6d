"""Labels: a person's or another evaluator's answers. They overrule the judge's, and never expire."""

from collections.abc import Mapping
from itertools import islice

from otel_gate.model.conversation import Conversation, Label, State
from otel_gate.store import leases
from otel_gate.store.indexes import UNJUDGED_STATES
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.shelf import Shelf

Labels = Mapping[str, Mapping[str, Label | None]]  # by conversation key and step id; None removes the label


def set_labels(queue: Queue, labels: Labels) -> int:
    """Returns how many of these steps the queue has. Each conversation's labels are stored in one atomic step."""

    def store(shelved: Shelf) -> int:
        found = 0
        for key, conversation in shelved.load(page).items():
            found += _label(shelved, conversation, labels[key])
            shelved.save(conversation)
        return found

    keys, stored = iter(labels), 0
    while page := list(islice(keys, PAGE)):
        stored += queue.write(store)
    return stored


def _label(shelved: Shelf, conversation: Conversation, labels: Mapping[str, Label | None]) -> int:
    """A labelled job needs no judge, so it leaves the line, and returns to it if the label is removed."""
    steps = [step for step in conversation.steps if step.id in labels]
    for step in steps:
        if step.label_sent and not labels[step.id]:
            step.renewed = shelved.tx.now
        step.label = labels[step.id]
        if step.label and step.state in UNJUDGED_STATES:
            step.state = State.DONE
            leases.rank_again(conversation)
        elif not step.label and step.state is State.DONE and not step.result:
            leases.requeue(conversation, [step])
    shelved.count(conversation.service, "labels", len(steps))
    return len(steps)
