"""The pages, and what their forms do. Each method reads the queue afresh, and may run on any thread."""

import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from otel_gate.evidence.reading import shortened
from otel_gate.model.conversation import Conversation, Label
from otel_gate.model.errors import GateError
from otel_gate.model.recent import Recent
from otel_gate.pages.templates import Templates
from otel_gate.problems import savings
from otel_gate.ranking.history import read_history
from otel_gate.ranking.risks import Risks
from otel_gate.ranking.stats import read_stats
from otel_gate.review import alarms, chat, overview
from otel_gate.review.view import SCOPE, View
from otel_gate.settings import Settings
from otel_gate.store import feedback, problem_counts, search
from otel_gate.store.labels import set_labels
from otel_gate.store.queue import Queue
from otel_gate.store.scope import Scope

ROWS = 25
LONGEST_NOTE = 2_000
SKIPPING_SECONDS = 0.15  # past conversations that have nothing to review
_UNDOABLE = 1_000

Fields = Mapping[str, str]  # of the URL's path and query, and of a posted form
Html = bytes
Redirect = str


class NotFound(GateError):
    """The page's subject is not in the queue."""


class _LabelChange(NamedTuple):
    key: str
    step: str
    before: Label | None
    after: Label | None
    page: str  # where it was made


class Site:
    def __init__(self, queue: Queue, settings: Settings, notice: str = "") -> None:
        self._queue, self._settings, self._notice = queue, settings, notice
        self._templates = Templates("review/templates")
        self._changes: Recent[str, _LabelChange] = Recent(_UNDOABLE)

    def overview(self, fields: Fields) -> Html:
        view = View(fields).scope
        queue, wanted = self._scoped(view), view.filter
        counts = search.outcomes(queue, wanted) + search.facets(queue, wanted)
        rows = [row for row in read_history(queue) if wanted.covers(row.day, row.version)]
        stats = read_stats(queue, self._settings, wanted=wanted)
        return self._page(
            "overview.html",
            fields,
            view,
            stats=stats,
            savings=queue.read(lambda tx: savings.read(tx, stats.ledger.window_hours)),
            counts=counts,
            chart=overview.chart_of(rows, wanted.version),
            releases=stats.releases[::-1],
            faults={name: overview.commonest(counts, name) for name in ("fault", "tool")},
            problems=problem_counts.commonest(queue, wanted, overview.MOST_FAULTS),
            agreement=overview.agreement_of(counts),
            false_alarms=alarms.recurring(counts, self._settings),
            **self._choices(queue),
        )

    def conversations(self, fields: Fields) -> Html:
        view = View(fields)
        queue = self._scoped(view)
        found = search.worst_first(queue, view.filter, ROWS, view.after)
        texts = queue.texts([conversation for _, conversation in found.conversations])
        return self._page(
            "conversations.html",
            fields,
            view,
            found=found,
            rows=[(place, each, chat.summary_of(each, texts, view.filter)) for place, each in found.conversations],
            counts=None if view.given.keys() - {*SCOPE, "outcome"} else search.outcomes(queue, view.scope.filter),
            **self._choices(queue),
        )

    def conversation(self, fields: Fields) -> Html:
        view, conversation = View(fields), self._stored(fields["key"])
        texts = self._queue.texts([conversation])
        Risks(self._settings.risk_model).refine_unranked(self._queue, conversation, texts)
        summary = chat.summary_of(conversation, texts, view.filter)
        to_review = chat.to_review(conversation, view.filter)
        return self._page(
            "conversation.html",
            fields,
            view,
            conversation=conversation,
            summary=summary,
            turns=chat.turns_of(conversation, texts),
            feedback=self._queue.read(lambda tx: feedback.of(tx, conversation)),
            to_review=to_review,
            current=fields.get("step") or (to_review[0] if to_review else summary.step).id,
            remedy=lambda step: alarms.remedy(step.rule, step.tool, self._settings),
            answers_of=chat.answers_of,
            indented=chat.indented,
            shortened=shortened,
            longest_note=LONGEST_NOTE,
        )

    def next(self, fields: Fields) -> Redirect:
        """The next conversation of the list that has a step to review."""
        view, undo = View(fields), fields.get("undo")
        after, deadline = view.after, time.monotonic() + SKIPPING_SECONDS
        while True:
            found = search.worst_first(self._scoped(view), view.filter, 4 * ROWS, after)
            for place, each in found.conversations:
                if each.key != fields.get("key") and chat.to_review(each, view.filter):
                    return view.url(f"/conversations/{each.key}", place, undo=undo)
            if (after := found.goes_on_after) is None or time.monotonic() > deadline:
                return view.url("/conversations", after, undo=undo, finished=None if after else "1")

    def label(self, fields: Fields) -> Redirect:
        view, conversation = View(fields), self._stored(fields["key"])
        order = [step.id for step in conversation.steps_in_order()]
        step = next((each for each in conversation.steps if each.id == fields.get("step")), None)
        if step is None:
            raise NotFound("This step is no longer in the queue, so it was not labelled.")
        label, path = _label_in(fields), f"/conversations/{conversation.key}"
        if not set_labels(self._queue, {conversation.key: {step.id: label}}):
            raise NotFound("This step is no longer in the queue, so it was not labelled.")
        here, undo = view.url(path, view.after, step=step.id, undo=fields.get("undo")), secrets.token_hex(6)
        self._changes.put(undo, _LabelChange(conversation.key, step.id, step.label, label, here))
        later = set(order[order.index(step.id) + 1 :])
        following = [each for each in chat.to_review(conversation, view.filter) if each.id in later]
        if label and not following:
            return self.next({**fields, "undo": undo})
        return view.url(path, view.after, step=following[0].id if label else step.id, undo=undo)

    def undo(self, fields: Fields) -> Redirect:
        if (change := self._changes.pop(fields.get("undo", ""), None)) is None:
            raise NotFound("This change can no longer be undone here. Open the step to change or remove its label.")
        set_labels(self._queue, {change.key: {change.step: change.before}}, is_undo=True)
        return change.page

    def message(self, template: str, title: str, text: str = "") -> Html:
        """For those who may not be signed in, so it says nothing of the queue."""
        return self._templates.render(template, title=title, text=text)

    def _page(self, template: str, fields: Fields, view: View, **values: Any) -> Html:
        return self._templates.render(
            template,
            view=view,
            fields=fields,
            change=self._changes.get(fields.get("undo", "")),
            queue_name=self._queue.name,
            notice=self._notice,
            **values,
        )

    def _scoped(self, view: View) -> Queue:
        return self._queue.within(Scope([view.given["service"]])) if "service" in view.given else self._queue

    def _stored(self, key: str) -> Conversation:
        for conversation in self._queue.get([key]):
            return conversation
        raise NotFound("This conversation is not in the queue. It may have expired, or been purged.")

    def _choices(self, queue: Queue) -> dict[str, list[str]]:
        """What the filters offer."""
        versions, rules = search.versions_and_rules(queue)
        return {"services": list(filter(None, self._queue.services())), "versions": versions, "rules": rules}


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
