import pytest

from otel_gate.model.conversation import Label
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.labels import LabelChanged, set_labels
from tests.store.helpers import batch, ending, entries, home, job, lease_requests, result, states, step_id


@pytest.fixture
def queue(tmp_path):
    with open_queue(Settings(queue=str(tmp_path / "queue.db"))) as opened:
        opened.put(batch([job(1), job(2)]))
        yield opened


def label(queue, number, outcome):
    return set_labels(queue, {home(number): {step_id(number): outcome and Label(outcome, 1.0)}})


def test_a_label_overrules_the_result_until_it_is_removed(queue):
    queue.lease("t", lease_requests([1]))
    queue.settle([ending(1, result=result("pass"))])
    assert label(queue, 1, "fail") == 1
    assert entries(queue)[0].outcome == "fail"
    label(queue, 1, None)
    assert entries(queue)[0].outcome == "pass"
    assert states(queue) == {"done": 1, "queued": 1}


def test_no_money_goes_on_a_labelled_job(queue):
    label(queue, 1, "pass")
    assert [each.key for each in queue.quiet(0, 10)] == [home(2)]
    label(queue, 1, None)
    assert states(queue) == {"queued": 2}


def test_a_job_that_was_queued_again_stays_in_line_when_it_is_labelled(queue):
    queue.lease("t", lease_requests([1]))
    queue.settle([ending(1, result=result("pass"))])
    label(queue, 2, "pass")
    queue.retry({home(number): [step_id(number)] for number in (1, 2)})
    for number in (1, 2):
        label(queue, number, "fail")
    assert (states(queue), len(queue.quiet(0, 10))) == ({"queued": 2}, 2)


def test_a_label_that_the_caller_has_not_seen_is_not_replaced(queue):
    label(queue, 1, "pass")
    with pytest.raises(LabelChanged):
        set_labels(queue, {home(1): {step_id(1): None}}, seen={step_id(1): 0.0})
    assert entries(queue)[0].label.outcome == "pass"


def test_a_label_given_during_a_call_stands(queue):
    queue.lease("t", lease_requests([1]))
    label(queue, 1, "fail")
    queue.settle([ending(1, result=result("pass"))])
    assert (entries(queue)[0].outcome, entries(queue)[0].result.outcome) == ("fail", "pass")


def test_steps_that_the_queue_lacks_are_not_counted(queue):
    assert label(queue, 3, "fail") == 0
