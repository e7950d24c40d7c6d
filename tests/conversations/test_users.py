"""Whichever span names a trace's end user, its steps are stored as theirs, and with nobody else's details."""

import pytest

from otel_gate.gate import Gate
from otel_gate.settings import Settings
from otel_gate.store import open_queue, search
from tests.spans import chat, span, system, user

NAMING = span(0, {"user.id": " u1 ", "session.id": "s-1"}, parent_id="", service="shop")
STEP = span(1, chat("In Leeds."), service="shop")


@pytest.fixture
def queue(tmp_path):
    with open_queue(Settings(queue=str(tmp_path / "queue.db"))) as opened:
        yield opened


def send(queue, *spans):
    gate = Gate(queue.settings)
    for each in spans:
        queue.put(gate.account(filter(None, [gate.triage(each)])))


@pytest.mark.parametrize("service", ["shop", "front end"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_naming_span_may_close_first_or_last_and_be_another_services(queue, service, order):
    send(queue, *[span(0, NAMING.attributes, parent_id="", service=service), STEP][::order])
    [(conversation, _)] = search.steps(queue, search.Filter(user="u1"))
    assert (conversation.id == "s-1") == (service == "shop")


def test_it_may_reach_the_sidecar_after_a_restart(queue):
    send(queue, STEP)
    send(queue, NAMING)
    assert search.services_of_user(queue, "u1") == ["shop"]


def test_one_persons_instructions_are_not_stored_as_changes_to_anothers(queue):
    policy = "".join(f"Rule {number}.\n" for number in range(60))
    calls = [
        chat("Hello.", history=[system(f"{policy}Customer: {name}"), user("Hi.")])
        | {"user.id": name, "session.id": "s"}
        for name in ("erin", "frank")
    ]
    send(queue, *(span(number, each) for number, each in enumerate(calls)))
    [(conversation, step)] = search.steps(queue, search.Filter(user="erin"))
    queue.purge({conversation.key: [step.id]}, erase=True)
    kept = repr(queue.texts(list(queue.conversations())))
    assert ("erin" in kept, "frank" in kept) == (False, True)
