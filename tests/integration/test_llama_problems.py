"""A tiny real model judges, groups and drafts within its small context. What it writes need not be any good."""

from functools import partial
from types import SimpleNamespace

import pytest

from otel_gate.model.conversation import Label
from otel_gate.model.problem import LONGEST_CHANGE, OTHER
from otel_gate.problems import drafting, grouping
from otel_gate.store import findings, problems
from otel_gate.store.labels import set_labels
from otel_gate.worker.writer import PaidWriter
from tests.integration.llama_server import MODEL, llama_server
from tests.problems.shop import Shop

PRICE = 0.003  # a request
NOTE = "The agent promises {} a full refund, although the order that it looked up says nothing about any refund. " * 3


@pytest.fixture
def written(monkeypatch):
    """The instructions of each call about problems, and what was read from its reply."""
    calls, write = [], PaidWriter.write

    def recorded(self, service, state, form):
        calls.append((form.instructions, write(self, service, state, form)))
        return calls[-1][1]

    monkeypatch.setattr(PaidWriter, "write", recorded)
    return calls


def test_each_kind_of_call_is_read_at_the_first_request_and_no_finding_is_lost(tmp_path, written):
    shop = Shop(SimpleNamespace(), str(tmp_path / "queue.db"))
    with shop.queue as queue, llama_server(tmp_path, threads=1) as url:
        work = partial(shop.work, judge=f"llamacpp:{MODEL}", judge_url=url, judge_price=PRICE, concurrency=1)
        for name in ("Ada", "Bruno", "Chidi"):
            shop.serve("refund", person=name, says=f"{name}, you will get a full refund." + " We are so sorry." * 12)
        work()
        steps = [step for each in queue.conversations() for step in each.steps]
        sentences = {each.what for step in steps for each in step.judge_findings}
        assert {step.result.error for step in steps if step.state} == {None}
        assert queue.snapshot().events["calls"][""] == 3

        # Whatever it made of those, the labels and the merging leave one problem with enough findings for a draft.
        labelled = {step.id for each in queue.conversations() for step in each.steps[::2]}
        for each in list(queue.conversations()):
            note = NOTE.replace("{}", each.end_user)[:LONGEST_CHANGE]
            set_labels(queue, {each.key: {step.id: Label("fail", 1.0, note) for step in each.steps[::2]}})
        work()
        first, *others = [id for id, each in queue.read(problems.read).items() if each.kind == "mistake"]
        for id in others:
            queue.write(partial(problems.merge, id=id, into=first))
        work()

        assert {instructions for instructions, _ in written} == {grouping.INSTRUCTIONS, drafting.INSTRUCTIONS}
        assert None not in [reply for _, reply in written]
        assert queue.balance().spent == pytest.approx(PRICE * (3 + len(written)))  # none was asked again
        listed = [each for id in (first, OTHER) for each in queue.read(partial(findings.of_problem, problem=id))]
        assert {each.what for each in listed} >= sentences and {each.step for each in listed} >= labelled
