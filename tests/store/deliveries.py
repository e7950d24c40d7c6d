"""What the outbox must do on both engines. A subclass supplies the `location` of an empty one."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_gate.conversations import transcript
from otel_gate.model.conversation import Label
from otel_gate.settings import Settings
from otel_gate.store import deliveries, open_queue
from otel_gate.store.deliveries import DeliveryStatus, Outbox
from otel_gate.store.labels import set_labels
from otel_gate.store.scope import Scope
from tests.store.helpers import batch, ending, entries, home, job, lease_requests, result, step_id


def judge(queue, numbers, outcome="fail", service="shop", **fields):
    queue.put(batch([job(number, service=service) for number in numbers]))
    queue.lease("t", lease_requests(numbers, service=service))
    queue.settle([ending(number, result=result(outcome, **fields), service=service) for number in numbers])


def label(queue, number, outcome, note=""):
    set_labels(queue, {home(number): {step_id(number): outcome and Label(outcome, 1.0, note)}})


def send(outbox, status=DeliveryStatus.DELIVERED):
    """What was due, as (the job's number, the kind of answer, the outcome or None for a removal)."""
    answers = outbox.take(100, 60)
    if answers:
        outbox.record(dict.fromkeys(answers, status))
    sent = [(int(each.step.span_id, 16), each.kind, getattr(each.step, each.kind)) for each in answers]
    return sorted((number, kind, answer and answer.outcome) for number, kind, answer in sent)


class OutboxContract:
    @pytest.fixture
    def stored(self, location):
        with open_queue(Settings(queue=location)) as queue:
            yield queue

    @pytest.fixture
    def outbox(self, stored):
        return Outbox(stored, "phoenix")

    def test_each_target_is_sent_each_result_once(self, stored, outbox):
        stored.put(batch([job(9)]))
        judge(stored, [1, 2])
        for each in (outbox, Outbox(stored, "mlflow")):
            assert send(each) == [(1, "result", "fail"), (2, "result", "fail")]
            assert (send(each), each.conversations_waiting()) == ([], 0)

    def test_a_label_is_followed_as_it_changes_and_goes(self, stored, outbox):
        judge(stored, [1])
        send(outbox)
        for outcome, note in (("pass", ""), ("pass", "it was right"), ("fail", ""), (None, ""), ("pass", "")):
            label(stored, 1, outcome, note)
            assert (send(outbox), send(outbox)) == ([(1, "label", outcome)], [])

    def test_a_label_that_came_and_went_unsent_is_not_mentioned(self, stored, outbox):
        stored.put(batch([job(1)]))
        label(stored, 1, "pass")
        label(stored, 1, None)
        assert send(outbox) == []

    def test_a_label_that_changes_on_its_way_is_sent_again(self, stored, outbox):
        stored.put(batch([job(1)]))
        label(stored, 1, "pass")
        [answer] = outbox.take(9, 60)
        label(stored, 1, "fail")
        assert send(outbox) == []
        outbox.record({answer: DeliveryStatus.DELIVERED})
        assert send(outbox) == [(1, "label", "fail")]

    def test_a_label_that_a_dead_worker_may_have_sent_is_removed(self, stored, outbox):
        stored.put(batch([job(1)]))
        label(stored, 1, "pass")
        outbox.take(9, hold_seconds=0)
        label(stored, 1, None)
        assert send(outbox) == [(1, "label", None)]

    def test_a_stalled_worker_that_overwrites_a_newer_label_has_it_sent_again(self, stored, outbox):
        stored.put(batch([job(1)]))
        label(stored, 1, "pass")
        [stale] = outbox.take(9, hold_seconds=0)
        label(stored, 1, "fail")
        assert send(outbox) == [(1, "label", "fail")]
        outbox.record({stale: DeliveryStatus.DELIVERED})
        assert send(outbox) == [(1, "label", "fail")]

    def test_an_old_step_outlives_its_label_for_long_enough_to_say_so(self, stored, outbox):
        def age(conversation):
            conversation.steps[0].created -= 30 * 86400

        stored.put(batch([job(1)]))
        label(stored, 1, "pass")
        stored.update([home(1)], age)
        send(outbox)
        label(stored, 1, None)
        with open_queue(stored.settings) as other:
            other.expire()
        assert send(outbox) == [(1, "label", None)]

    def test_a_step_that_is_judged_again_keeps_its_result_until_the_new_one(self, stored, outbox):
        judge(stored, [1])
        send(outbox)
        stored.retry({home(1): [step_id(1)]})
        assert send(outbox) == []
        judge(stored, [1], "pass")
        assert send(outbox) == [(1, "result", "pass")]

    def test_a_span_is_waited_for_ever_longer_and_then_given_up(self, stored, outbox):
        def has_waited(seconds):
            def back_date(conversation):
                conversation.steps[0].result_sent["phoenix"].early_since = time.time() - seconds

            stored.update([home(1)], back_date)
            outbox.hurry()
            [(_, status)] = outbox.record(dict.fromkeys(outbox.take(9, 60), DeliveryStatus.EARLY))
            return status

        judge(stored, [1])
        send(outbox, DeliveryStatus.EARLY)
        assert outbox.is_due_within(1)
        assert has_waited(100) is DeliveryStatus.EARLY
        assert (send(outbox), outbox.is_due_within(150), outbox.is_due_within(250)) == ([], False, True)
        assert has_waited(deliveries.PATIENCE_SECONDS) is DeliveryStatus.NO_SPAN
        assert outbox.conversations_waiting() == 0

    def test_what_is_held_is_not_hurried(self, stored, outbox):
        judge(stored, [1])
        outbox.take(9, 60)
        outbox.hurry()
        assert send(outbox) == []

    def test_a_conversation_that_moves_while_its_result_is_sent_is_still_found(self, stored, outbox, monkeypatch):
        judge(stored, [1])
        [answer] = outbox.take(9, 60)
        monkeypatch.setattr(transcript, "is_full", lambda _: True)
        stored.put(batch([job(2, within=1)]))
        assert [step.id for step in stored.get([home(1)])[0].steps] == [step_id(2)]
        outbox.record({answer: DeliveryStatus.DELIVERED})
        assert outbox.conversations_waiting() == 0

    def test_a_worker_sends_only_its_own_services(self, stored):
        judge(stored, [1])
        judge(stored, [2], service="bank")
        assert send(Outbox(stored.within(Scope(["bank"])), "phoenix")) == [(2, "result", "fail")]

    def test_workers_at_the_same_time_take_nothing_twice(self, stored, location):
        def work(_):
            taken = []
            with open_queue(Settings(queue=location)) as own:
                outbox = Outbox(own, "otlp")
                while outbox.is_due_within(0):
                    if answers := outbox.take(3, 60):
                        outbox.record(dict.fromkeys(answers, DeliveryStatus.DELIVERED))
                    taken += [answer.step.id for answer in answers]
            return taken

        judge(stored, range(60))
        with ThreadPoolExecutor(4) as pool:
            taken = [step for own in pool.map(work, range(4)) for step in own]
        assert sorted(taken) == sorted(step.id for step in entries(stored))
