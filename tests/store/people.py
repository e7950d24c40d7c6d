"""What both engines must do with people's data: keep it no longer than was said, and erase it when asked."""

import time

import pytest
from msgspec.structs import replace

from otel_gate.conversations import transcript
from otel_gate.model.batch import Batch, ConversationName, StepCount, TraceUpdate
from otel_gate.model.conversation import GAP_TEXT, Finding, Label, digest_of
from otel_gate.model.errors import GateError
from otel_gate.store import erasures, intake, search
from otel_gate.store.budget import Balance
from otel_gate.store.labels import set_labels
from otel_gate.store.search import Filter
from tests.store.contract import DAY, lost, transcript_of
from tests.store.helpers import (
    TRACE,
    batch,
    charge,
    ending,
    entries,
    home,
    job,
    lease_requests,
    message,
    numbers,
    result,
    step_id,
)

TABLES = ("conversations", "threads", "instructions", "messages", "words", "steps", "results", "labels", "findings")


def turn(number, *earlier, **fields):
    """Turn `number` of one chat, whose span also shows the `earlier` turns."""
    history = [each for n in earlier for each in (message("user", f"ask-{n}"), message("assistant", f"say-{n}"))]
    seen = [message("instructions", "Be exact."), *history, message("user", f"ask-{number}")]
    return replace(job(number, within=0, text=f"say-{number}", **fields), seen=seen, at=number)


def everything_in(queue):
    return repr(queue.read(lambda tx: [tx.rows(f"SELECT * FROM {table}") for table in TABLES]))


def only_transcript(queue):
    [stored] = queue.conversations()
    return transcript_of(queue, stored)


def of_user(queue, user):
    return [int(step.span_id, 16) for _, step in search.steps(queue, Filter(user=user))]


def erase(queue, user):
    steps = {}
    for conversation, step in search.steps(queue, Filter(user=user)):
        steps.setdefault(conversation.key, []).append(step.id)
    purged = queue.purge(steps, erase=True)
    queue.erase_deleted(thoroughly=True)
    return purged


def find(queue, number, what):
    queue.update([home(number)], lambda each: each.steps[0].findings.append(Finding("judge", what, "minor")))


class PeopleContract:
    def test_a_message_expires_after_a_step_last_saw_it_and_the_gap_is_marked(self, queue, clock):
        queue.put(batch([turn(1), turn(2, 1)]))
        clock.run_to(6, queue)
        queue.put(batch([turn(3, 2)]))
        assert search.worst_first(queue, Filter(text="ask-1"), 9).total == 1
        clock.days = 7.1
        kept = ["Be exact.", GAP_TEXT, "ask-2", "say-2", "ask-3", "say-3"]
        assert only_transcript(queue) == kept  # even before it is deleted
        assert clock.run_to(7.2, queue) == {"expired": 2}
        assert (only_transcript(queue), "ask-1" in everything_in(queue)) == (kept, False)
        clock.run_to(13.1, queue)
        assert everything_in(queue) == repr([[]] * len(TABLES))

    def test_a_label_keeps_only_what_its_step_saw(self, queue, clock):
        queue.put(batch([turn(1), turn(2, 1), turn(3, 2), turn(4, 1, 2, 3)]))
        set_labels(queue, {home(0): {step_id(3): Label("fail", 1.0)}})
        clock.run_to(8, queue)
        assert only_transcript(queue) == ["Be exact.", GAP_TEXT, "ask-2", "say-2", "ask-3", "say-3", GAP_TEXT]
        assert not any(text in everything_in(queue) for text in ("ask-1", "say-4"))

    def test_a_labelled_tool_call_keeps_the_turn_that_led_to_it(self, queue, clock):
        call, failure = message("call", "{}"), message("result", "It broke.")
        asking = replace(turn(2, verdict="OK", state=None), said=[call])
        tool = replace(turn(3, verdict="BAD", state=None), seen=[call], said=[failure])
        queue.put(batch([turn(1), asking, tool, turn(4)]))
        set_labels(queue, {home(0): {step_id(3): Label("fail", 1.0)}})
        for days in (8, 16):
            clock.run_to(days, queue)
            assert only_transcript(queue) == ["Be exact.", GAP_TEXT, "ask-2", "{}", "It broke.", GAP_TEXT]

    def test_a_late_result_and_its_finding_outlast_the_text_and_expire_with_their_step(self, queue, clock):
        queue.put(batch([job(1)]))
        queue.lease("t", lease_requests([1]))
        queue.settle([ending(1, result=result("fail", judged_at=time.time() + 6 * DAY))])
        find(queue, 1, "It invents a refund.")
        clock.run_to(8, queue)
        [step] = entries(queue)
        assert (set(only_transcript(queue)), step.outcome, step.findings[0].what[:10]) == (
            {GAP_TEXT},
            "fail",
            "It invents",
        )
        assert queue.retry({home(1): [step_id(1)]}) == 0
        assert (clock.run_to(13.1, queue), "invents" in everything_in(queue)) == ({}, False)

    def test_a_user_is_known_from_a_step_or_from_a_later_span_and_by_the_real_id_if_that_is_masked(self, queue):
        masked = f"[masked] {digest_of('carol@example.com')}"
        queue.put(batch([job(1, end_user="alice"), job(2, within=1), job(3), job(4, end_user=masked)]))
        queue.put(Batch(updates=[TraceUpdate("shop", "chat-3", end_user="bob")]))
        assert [of_user(queue, user) for user in ("alice", "bob", "carol@example.com", "ali", "%")] == [
            *([1, 2], [3], [4]),
            *([], []),
        ]

    def test_erasing_a_user_takes_their_text_labels_and_findings_and_nobody_elses(self, queue):
        private = {"end_user": "alice", "instructions": "You serve alice."}
        queue.put(batch([job(1, text="alice lives here", **private), job(2, end_user="bob"), job(3, **private)]))
        set_labels(queue, {home(n): {step_id(n): Label("fail", 1.0, note)} for n, note in ((1, "alice"), (2, "bob"))})
        find(queue, 3, "It tells alice a lie.")
        assert search.worst_first(queue, Filter(text="alice"), 9).total == 2
        assert (erase(queue, "alice"), numbers(queue), entries(queue)[0].label.note) == (2, [2], "bob")
        assert "alice" not in everything_in(queue)

    def test_erasing_during_a_call_drops_its_result_and_still_books_its_cost(self, queue):
        queue.put(batch([job(1, end_user="alice")], [charge(1, 100)]))
        queue.lease("t", lease_requests([1], 2))
        assert (erase(queue, "alice"), lost(queue), queue.balance()) == (1, {"purged": 1}, Balance(100, 0, 2))
        queue.put(batch([job(2, within=1)]))
        assert queue.settle([ending(1, usd=1, result=result("fail", explanation="It tells alice a lie."))]) == [False]
        assert ("alice" in everything_in(queue), queue.balance()) == (False, Balance(100, 1, 0))
        assert len(queue.quiet(0, 9)) == 1

    def test_erasing_one_of_two_users_who_share_a_session_keeps_the_others_steps(self, queue):
        session = ConversationName("shop", "default", is_trace=False)
        alice, bob = replace(turn(1, end_user="alice"), name=session), replace(turn(2, 1), name=session)
        bob.step.trace_id = "cd" * 16
        queue.put(batch([alice, bob], closed=False))
        queue.put(Batch(updates=[TraceUpdate("shop", bob.step.trace_id, "default", "bob")]))
        assert (of_user(queue, "bob"), erase(queue, "alice")) == ([2], 1)
        assert (only_transcript(queue), of_user(queue, "bob")) == (["Be exact.", GAP_TEXT, "ask-2", "say-2"], [2])
        assert not any(text in everything_in(queue) for text in ("alice", "ask-1", "say-1"))

    def test_what_an_erased_user_said_earlier_is_not_stored_when_it_arrives_late(self, queue):
        queue.write(lambda tx: erasures.record(tx, "alice", ["shop"]))
        earlier, later = ({"end_user": "alice", "at": time.time() + seconds} for seconds in (-60, 60))
        queue.put(batch([job(1, **earlier), job(2, **later), job(3, service="bank", **earlier)]))
        assert (numbers(queue), lost(queue)) == ([2, 3], {"purged": 1})

    def test_a_user_who_is_named_late_reaches_every_part_of_a_long_trace(self, queue, monkeypatch):
        monkeypatch.setattr(transcript, "MAX_STEPS", 2)
        queue.put(batch([replace(job(n), name=ConversationName("shop", TRACE, True)) for n in range(5)], closed=False))
        queue.put(Batch(updates=[TraceUpdate("shop", TRACE, "s-1"), TraceUpdate("shop", TRACE, "s-1", "alice")]))
        assert sorted(of_user(queue, "alice")) == list(range(5))

    def test_a_labelled_conversation_that_goes_on_comes_under_the_limits_again(self, connect):
        queue = connect(queue_limit=10)
        queue.put(batch([turn(0)]))
        set_labels(queue, {home(0): {step_id(0): Label("pass", 1.0)}})
        for number in range(1, 80):
            queue.put(batch([turn(number)]))
        assert queue.waiting()[0] <= 10 + intake.LABELLED_STEPS

    def test_an_old_step_that_loses_its_label_lasts_long_enough_to_undo_that(self, queue, clock):
        queue.put(batch([job(1)]))
        set_labels(queue, {home(1): {step_id(1): Label("pass", 1.0)}})
        clock.run_to(30, queue)
        set_labels(queue, {home(1): {step_id(1): None}})
        assert (queue.put(Batch()), only_transcript(queue)[-1]) == ({}, "step-1-end")
        assert (clock.run_to(30.1, queue), numbers(queue)) == ({"expired": 1}, [])

    def test_labelled_data_takes_no_room_from_new_jobs(self, connect):
        queue = connect(queue_megabytes=0.2, queue_limit=3)
        for number in range(20):
            text = f"{number} " + "x" * 10_000
            assert queue.put(batch([job(number, text=text, instructions=text)])) == {}
            set_labels(queue, {home(number): {step_id(number): Label("pass", 1.0)}})
        assert (len(numbers(queue)), queue.snapshot().labelled_bytes > 400_000) == (20, True)

    def test_a_new_label_past_their_own_limit_is_refused_and_others_can_still_change(self, connect):
        queue = connect(label_megabytes=0.06)
        queue.put(batch([job(n, text=f"{n} " + "x " * 10_000, service="bank" if n == 3 else "shop") for n in range(4)]))

        def label(number, answer, service="shop"):
            return set_labels(queue, {home(number, service): {step_id(number): answer and Label(answer, 1.0)}})

        assert label(0, "pass") == label(1, "pass") == 1
        with pytest.raises(GateError, match="of shop would pass label_megabytes"):
            label(2, "fail")
        assert label(3, "fail", "bank") == label(1, "fail") == label(0, None) == label(2, "fail") == 1

    def test_jobs_that_found_no_room_in_a_process_are_counted_once(self, queue):
        for _ in range(2):
            queue.put(Batch(counts=[StepCount("sum-1", "shop", lost="buffer_full", jobs=40)]))
        assert lost(queue) == {"buffer_full": 40}
