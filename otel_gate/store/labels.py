"""Labels: a person's or another evaluator's answers. They overrule the judge's, and never expire."""

import math
from collections.abc import Mapping
from itertools import islice

from otel_gate.model.conversation import UNJUDGED_STATES, Conversation, Label, State, StoredStep
from otel_gate.model.errors import GateError
from otel_gate.store import jobs, limits, retention
from otel_gate.store.editor import Editor
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.scope import Scope

UNDO_SECONDS = 3600

Labels = Mapping[str, Mapping[str, Label | None]]  # by conversation key and step id; None removes the label


class LabelRefused(GateError):
    pass


class LabelChanged(LabelRefused):
    """The step's label is no longer the one that the caller saw."""


def set_labels(queue: Queue, labels: Labels, *, is_undo: bool = False, seen: Mapping[str, float] | None = None) -> int:
    """Returns how many of these steps the queue has. Each conversation's labels are stored in one atomic step.

    A step in `seen` is changed only while its label has that version.
    """
    most = math.inf if is_undo else queue.settings.label_megabytes * 1e6

    def store(editor: Editor) -> int:
        found, used = 0, dict[str, int]()
        for key, conversation in editor.load(page).items():
            if seen and any(
                step.version_of("label") != seen[step.id] for step in conversation.steps if step.id in seen
            ):
                raise LabelChanged("someone else has changed this step's label meanwhile")
            if any(labels[key].get(step.id) and not step.label for step in conversation.steps):
                if (service := conversation.service) not in used:
                    editor.tx.parameters |= Scope([service]).parameters()
                    used[service] = limits.labelled_bytes(editor.tx)
                used[service] += 0 if any(step.label for step in conversation.steps) else editor.size_of(conversation)
                if used[service] > most:
                    raise LabelRefused(
                        f"the labelled conversations of {service} would pass label_megabytes, which is {most / 1e6:g}; "
                        "raise it, or remove some labels" + f". The first {stored} labels were stored" * bool(stored)
                    )
            found += _label(editor, conversation, labels[key])
        return found

    keys, stored = iter(labels), 0
    while page := list(islice(keys, PAGE)):
        stored += queue.edit(store)
    return stored


def _label(editor: Editor, conversation: Conversation, labels: Mapping[str, Label | None]) -> int:
    """A labelled job needs no judge, so it leaves the line, and returns to it if the label is removed."""
    steps = [step for step in conversation.steps if step.id in labels]
    for step in steps:
        if step.label and not labels[step.id]:  # it lasts long enough for the tools to be told, or for an undo
            seconds = 0 if step.label_sent else retention.retentions(editor.tx)[conversation.account] - UNDO_SECONDS
            step.renewed = editor.tx.now - max(0, seconds)
        is_retried, step.label = _is_retried(step), labels[step.id]
        if step.label and step.state in UNJUDGED_STATES and not is_retried:
            step.state = State.DONE
            jobs.rank_again(conversation)
        elif not step.label and step.state is State.DONE and not step.result:
            jobs.requeue(conversation, [step])
    editor.totals.count(conversation.account, "labels", count=len(steps))
    editor.save(conversation)
    return len(steps)


def _is_retried(step: StoredStep) -> bool:
    """A job that has had an answer is in line only because someone asked for another, so it stays there."""
    return step.state in UNJUDGED_STATES and bool(step.earlier_results or step.label)
