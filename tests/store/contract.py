"""What the queue must do on both engines. A subclass supplies the `location` of an empty one."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from otel_gate.conversations import transcript
from otel_gate.evidence.reading import messages_of
from otel_gate.model.batch import Batch, ConversationName, TraceUpdate
from otel_gate.model.conversation import GAP, Label
from otel_gate.settings import Settings
from otel_gate.store import QueueError, budget, database, intake, jobs, limits, models, open_queue
from otel_gate.store import queue as queue_module
from otel_gate.store.budget import Balance
from otel_gate.store.labels import set_labels
from otel_gate.store.reports import WorkerStatus
from otel_gate.store.scope import Scope
from otel_gate.triage.risk.model import ServiceWeights
from tests.store.helpers import (
    batch,
    charge,
    ending,
    entries,
    home,
    job,
    key,
    lease_requests,
    message,
    numbers,
    result,
    states,
    step_id,
)

DAY = 86400


def transcript_of(queue, conversation):
    texts = queue.texts([conversation])
    return [each.text for each in messages_of(conversation, texts)]


def lost(queue):
    return queue.snapshot().events["lost"]


def size(queue):
    return queue.snapshot().bytes


class Clock:
    """Moves the store's clock."""

    def __init__(self, monkeypatch):
        self.days, start = 0.0, database.Transaction.__init__
        monkeypatch.setattr(database.Transaction, "__init__", lambda tx, now: start(tx, now + self.days * DAY))
        monkeypatch.setattr(queue_module, "EXPIRY_SECONDS", 0)

    def run_to(self, days, queue):
        """With a write now and another a little later, after which the leap is believed."""
        lost = {}
        for self.days in (days - 0.01, days):
            lost |= queue.put(Batch())
        return lost


class QueueContract:
    @pytest.fixture
    def connect(self, location):
        with ExitStack() as stack:
            yield lambda services=None, **settings: stack.enter_context(
                open_queue(Settings(queue=location, **settings), scope=Scope(services))
            )

    @pytest.fixture
    def queue(self, connect):
        return connect()

    @pytest.fixture
    def clock(self, monkeypatch):
        return Clock(monkeypatch)

    # Storing

    def test_a_conversation_comes_back_as_it_was_put(self, connect):
        text = 'é\0"\n😀'
        sent = replace(job(1, text=text, response_id="r"), version="1.2", agent="helper", model="m", at=5.0)
        connect().put(batch([sent]))
        [stored] = (queue := connect()).conversations()
        assert transcript_of(queue, stored) == ["Be exact.", "Refund the order.", text]
        assert replace(stored.steps[0], created=0.0, day=None, saw=0) == sent.step
        assert (stored.version, stored.agents, stored.models, stored.started) == ("1.2", ["helper"], ["m"], 5)

    def test_half_a_surrogate_pair_does_not_lose_the_batch(self, queue):
        queue.put(batch([job(1, text="cut \ud83d"), job(2)]))
        assert [transcript_of(queue, each)[-1] for each in queue.conversations()] == ["cut ?", "step-2-end"]

    def test_turns_from_different_processes_make_one_transcript(self, connect):
        first = job(1)
        second = replace(job(2, within=1), seen=[*first.seen, *first.said, message("user", "Thanks.")])
        connect().put(batch([first]))
        connect().put(batch([second]))
        [stored] = (queue := connect()).conversations()
        assert transcript_of(queue, stored) == ["Be exact.", "Refund the order.", "step-1-end", "Thanks.", "step-2-end"]

    def test_ok_steps_are_kept_only_beside_another_kind_and_each_has_its_own_release(self, queue):
        ok = {"verdict": "OK", "state": None}
        queue.put(batch([job(1, **ok), job(2, **ok), job(3, within=2, verdict="BAD", state=None)]))
        queue.put(batch([job(4, within=2, version="2.0", **ok)] * 2))
        [stored] = queue.conversations()
        assert [(step.verdict, step.version) for step in stored.steps] == [("OK", ""), ("BAD", ""), ("OK", "2.0")]
        assert states(queue) == {}

    def test_a_trace_joins_its_conversation_when_that_is_named_late(self, queue):
        first = job(1)
        second = replace(job(2), seen=[*first.seen, *first.said, message("user", "Thanks.")])
        for each in (first, second):
            queue.put(batch([each], closed=False))
            queue.put(Batch(updates=[TraceUpdate("shop", each.name.id, "session-9")]))
        queue.put(batch([second]))  # a resend, from a process that has not had the update
        [stored] = queue.conversations()
        assert (stored.key, states(queue)) == (ConversationName("shop", "session-9", False).key, {"queued": 2})
        assert transcript_of(queue, stored) == ["Be exact.", "Refund the order.", "step-1-end", "Thanks.", "step-2-end"]

    def test_a_job_survives_joining_a_conversation_that_has_a_resend_of_it_as_ok(self, queue):
        session = ConversationName("shop", "session-9", False)
        queue.put(batch([job(1)], closed=False))
        queue.put(batch([replace(each, name=session) for each in (job(1, verdict="OK", state=None), job(2))]))
        queue.put(Batch(updates=[TraceUpdate("shop", job(1).name.id, "session-9")]))
        assert sorted(numbers(queue)) == [1, 2]

    def test_earlier_ok_turns_are_stored_with_the_trace_that_joins_them(self, queue):
        earlier = replace(job(1, verdict="OK", state=None), name=ConversationName("shop", "session-9", False))
        later = replace(job(2), seen=[message("user", "Thanks.")])
        queue.put(batch([later], closed=False))
        queue.put(Batch([earlier], updates=[TraceUpdate("shop", later.name.id, "session-9")]))
        [stored] = queue.conversations()
        assert (transcript_of(queue, stored)[2:], len(stored.steps)) == (["step-1-end", "Thanks.", "step-2-end"], 2)

    def test_parts_with_the_same_words_keep_their_own_texts(self, queue, monkeypatch):
        monkeypatch.setattr(transcript, "MAX_STEPS", 2)
        queue.put(batch([job(number, within=0, text="Again.") for number in range(4)]))
        first, second = queue.conversations()
        queue.purge({first.key: [step_id(0), step_id(1)]})
        assert transcript_of(queue, second)[-1] == "Again."

    def test_an_endless_conversation_goes_on_in_parts(self, queue, monkeypatch):
        monkeypatch.setattr(transcript, "MAX_STEPS", 3)
        for start in (0, 4):
            queue.put(batch([job(number, within=0) for number in range(start, start + 4)]))
        parts = list(queue.conversations())
        assert [(len(part.steps), part.continued) for part in parts] == [(3, False), (3, True), (2, True)]
        assert all(transcript_of(queue, part)[0] == "Be exact." for part in parts)
        assert (numbers(queue), states(queue)) == (list(range(8)), {"queued": 8})

    def test_instructions_are_stored_once_and_go_with_their_last_conversation(self, queue):
        queue.put(batch([job(number, instructions="rule " * 10_000) for number in range(3)]))
        assert 50_000 < size(queue) < 75_000
        queue.purge({home(number): [step_id(number)] for number in (0, 1)})
        [left] = queue.conversations()
        assert transcript_of(queue, left)[0] == "rule " * 10_000
        queue.purge({home(2): [step_id(2)]})
        assert (size(queue), list(queue.texts([left]))) == (0, [GAP.digest])

    def test_a_resent_job_is_stored_once_whatever_its_state(self, queue):
        queue.put(batch([job(1), job(1), job(2), job(3)]))
        queue.lease("t", lease_requests([1, 2]))
        queue.settle([ending(1, result=result())])
        queue.put(batch([job(1), job(2), job(3), job(4)]))
        assert states(queue) == {"done": 1, "leased": 1, "queued": 2}

    def test_a_resent_charge_adds_nothing_even_after_a_restart(self, connect):
        first = connect()
        first.put(batch([], [charge(1, 1), charge(1, 1), charge(2, 2)]))
        first.close()
        second = connect()
        second.put(batch([], [charge(2, 2)]))
        second.put(batch([], [charge(1, 1), charge(3, 4)]))
        assert second.balance().production == 7

    def test_charges_are_remembered_for_the_resend_window_and_then_forgotten(self, queue, clock, monkeypatch):
        monkeypatch.setattr(intake, "RESEND_WINDOW", 10)
        for end in range(3, 61, 3):
            queue.put(batch([], [charge(number, 1) for number in range(end - 3, end)]))
            queue.put(batch([], [charge(number, 1) for number in range(max(0, end - 10), end)]))
        assert queue.balance().production == 60
        queue.put(batch([], [charge(35, 1)]))
        assert queue.balance().production == 61

    def test_an_absurd_charge_does_not_wreck_the_ledger(self, queue):
        queue.put(batch([], [charge(1, float("nan")), charge(2, -5), charge(3, float("inf")), charge(4, 1)]))
        assert queue.balance().production == budget.MAX_CHARGE + 1

    def test_writers_that_share_a_conversation_lose_nothing_of_each_others(self, connect):
        def write(first):
            queue = connect()
            for number in range(first, first + 15):
                queue.put(batch([job(number, within=0), job(1000 + number % 15)], [charge(number % 15, 1)]))

        connect()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(write, range(0, 60, 15)))
        assert states(connect()) == {"queued": 75}

    def test_listing_pages_through_every_conversation_in_order_of_arrival(self, queue, monkeypatch):
        monkeypatch.setattr(queue_module, "PAGE", 7)
        queue.put(batch([job(number, service=f"s{number % 3}") for number in range(100)]))
        assert numbers(queue) == list(range(100))

    def test_reading_does_not_create_a_queue(self, location):
        for _ in range(2):
            with pytest.raises(QueueError, match="does not exist"):
                open_queue(Settings(queue=location), "read")

    # Limits

    def test_a_full_queue_sheds_its_lowest_risk_conversations_and_counts_their_jobs(self, connect):
        queue = connect(queue_limit=3)
        assert queue.put(batch([job(1, 0.5), job(2, 0.1), job(3, 0.5)])) == {}
        time.sleep(0.01)
        assert queue.put(batch([job(4, 0.9), job(5, 0.5)])) == {"shed": 2}
        assert (numbers(queue), lost(connect())) == ([1, 3, 4], {"shed": 2})

    def test_shedding_a_conversations_jobs_leaves_its_bad_steps(self, connect):
        queue = connect(queue_limit=1)
        assert queue.put(batch([job(1, 0.1), job(2, within=1, verdict="BAD", state=None), job(3, 0.5)])) == {"shed": 1}
        assert [[s.verdict for s in each.listed_steps] for each in queue.conversations()] == [["BAD"], ["UNCERTAIN"]]

    def test_jobs_that_a_call_left_out_make_way_for_riskier_ones(self, connect):
        queue = connect(queue_limit=3)
        queue.put(batch([job(1), job(2, 0.01, within=1), job(3, 0.01, within=1)]))
        queue.lease("t", lease_requests([1]))
        queue.settle([ending(1, result=result())])
        assert (queue.put(batch([job(4, 0.9), job(5, 0.9)])), numbers(queue)) == ({"shed": 2}, [1, 4, 5])

    def test_a_conversation_that_was_leased_since_it_was_chosen_is_not_shed(self, connect, queue, monkeypatch):
        queue.put(batch([job(1, 0.1)], [charge(1, 100)]))
        queue.lease("t", lease_requests([1], 2))
        choose = limits._first_to_go
        monkeypatch.setattr(limits, "_first_to_go", lambda *given: [(home(1), 0, 0, 0), *choose(*given)])
        connect(queue_limit=1).put(batch([job(3), job(4)]))
        assert (queue.settle([ending(1, usd=1, result=result())]), queue.balance()) == ([True], Balance(100, 1, 0))

    def test_the_size_limit_sheds_the_lowest_risk_first(self, connect):
        queue = connect(queue_megabytes=0.5)
        for number in range(40):
            queue.put(batch([job(number, number * 7 % 40 / 40, text=f"{number} " + "x " * 10_000)]))
        kept = list(queue.conversations())
        risks = {
            each.steps[0].risk for each in kept if each.sample_hash >= 0.1
        }  # the rest may be spared for the random sample
        assert 400_000 < size(queue) <= 500_000
        assert (min(risks) >= (40 - len(kept)) / 40, lost(queue)) == (True, {"shed": 40 - len(kept)})

    def test_results_cannot_crowd_out_new_jobs_and_their_going_is_no_loss(self, connect):
        queue = connect(queue_megabytes=0.2)
        for number in range(20):
            assert queue.put(batch([job(number, text=f"{number} " + "x " * 10_000)])) == {}
            queue.lease("t", lease_requests([number]))
            queue.settle([ending(number, result=result())])
        assert numbers(queue) == list(range(14, 20))

    def test_the_oldest_results_make_way_past_the_limit_on_their_number(self, connect):
        queue = connect(queue_limit=2)
        for number in range(4):
            assert queue.put(batch([job(number, 1 - number / 10)])) == {}
            queue.lease("t", lease_requests([number]))
            queue.settle([ending(number, result=result())])
        assert numbers(queue) == [1, 2, 3]

    def test_one_worker_claims_what_is_due_to_be_learned_and_the_model_outlives_the_jobs(self, queue, connect, clock):
        assert (models.claim_due(queue), models.editions(queue, [])) == (None, {})
        queue.put(batch([job(number, within=0) for number in range(100)] + [job(100)]))
        set_labels(queue, {home(0): {step_id(number): Label("pass", 1.0) for number in range(100)}})
        queue.update([home(100)], lambda each: setattr(each, "worth", 0.005))
        with ThreadPoolExecutor(4) as pool:
            assert list(filter(None, pool.map(models.claim_due, [connect() for _ in range(4)]))) == ["shop"]
        models.record_attempt(queue, "shop", 100, learned := ServiceWeights(weights={"write": 1.0}, hashed={7: 0.5}))
        assert (queue.ranked(5), models.claim_due(queue)) == ([], None)
        clock.run_to(30, queue)
        assert (models.editions(queue, ["shop"]), models.read_model(queue, "shop")) == ({"shop": 1}, learned)

    def test_a_result_expires_from_when_it_was_given_and_a_label_never(self, queue, clock):
        queue.put(batch([job(1), job(2), job(3)]))
        queue.update([home(3)], lambda each: setattr(each.steps[0], "label", Label("fail", time.time())))
        clock.run_to(6.9, queue)
        queue.lease("t", lease_requests([1]))
        queue.settle([ending(1, result=result(judged_at=time.time() + 6.9 * DAY))])
        assert (clock.run_to(7.1, queue), numbers(queue)) == ({"expired": 1}, [1, 3])
        assert (clock.run_to(14, queue), numbers(queue), lost(queue)) == ({}, [3], {"expired": 1})

    def test_a_job_that_is_judged_again_keeps_each_result_with_its_judge_and_rubric(self, queue):
        queue.put(batch([job(1)]))
        for answer in (answers := [result("fail", judge="a", rubric="1"), result("pass", judge="b", rubric="2")]):
            queue.retry({home(1): [step_id(1)]})
            queue.lease("t", lease_requests([1]))
            queue.settle([ending(1, result=answer)])
        assert (entries(queue)[0].results, entries(queue)[0].outcome) == (answers, "pass")

    def test_a_retried_job_whose_text_expires_gets_its_result_back(self, queue, clock):
        queue.put(batch([job(1)]))
        queue.lease("t", lease_requests([1]))
        queue.settle([ending(1, result=result("fail", judged_at=time.time() + 6 * DAY))])
        assert queue.retry({home(1): [step_id(1)]}) == 1
        assert (clock.run_to(9, queue), queue.quiet(0, 10), entries(queue)[0].outcome) == ({"expired": 1}, [], "fail")

    def test_expired_steps_are_neither_shown_nor_judged_before_they_are_deleted(self, queue, clock):
        queue.put(batch([job(1)]))
        clock.days = 8
        assert (list(queue.conversations()), queue.get([home(1)]), queue.quiet(0, 10)) == ([], [], [])

    @pytest.mark.parametrize("wrong_days", [400, -400])
    def test_one_write_under_a_wrong_clock_expires_nothing_else(self, queue, clock, wrong_days):
        queue.put(batch([job(1)], [charge(1, 8)]))
        for clock.days in (wrong_days, 0.02, wrong_days, 0.03):
            queue.put(batch([], [charge(clock.days, 1)]))
        assert (numbers(queue), lost(queue)) == ([1], {})
        assert queue.balance().production >= 10

    def test_purging_spares_leased_jobs_and_the_ledger(self, queue):
        queue.put(batch([job(1), job(2), job(3)], [charge(1, 100)]))
        queue.lease("t", lease_requests([1, 2], 2))
        queue.settle([ending(1, usd=1, result=result())])
        assert queue.retry({home(2): [step_id(2)]}) == 0
        assert queue.purge({home(number): [step_id(number)] for number in range(5)}) == 2
        assert (states(queue), lost(queue), queue.balance()) == ({"leased": 1}, {"purged": 1}, Balance(100, 1, 2))

    # Services

    def test_one_services_limits_delete_nothing_of_anothers(self, connect, clock):
        connect(retention_days=30).put(batch([job(number, 0.1, service="bank") for number in range(5)]))
        tight = connect(queue_limit=1, queue_megabytes=0.005, retention_days=1)
        assert tight.put(batch([job(8, 0.9), job(9, 0.8)])) == {"shed": 1}
        assert clock.run_to(10, tight) == {"expired": 1}
        assert numbers(connect()) == list(range(5))

    def test_a_services_own_view_has_only_its_jobs_and_its_money(self, connect, queue):
        queue.put(batch([job(1), job(2, service="bank")], [charge(1, 4), charge(2, 400, "bank")]))
        shop = connect(services=["shop"])
        assert (numbers(shop), [each.key for each in shop.quiet(0, 10)], shop.waiting()[0]) == ([1], [home(1)], 1)
        assert shop.lease("t", lease_requests([1], 2)).refused == home(1)
        assert shop.lease("t", lease_requests([1], 1)).leased == [home(1)]
        assert connect(services=["bank"]).balance() == Balance(400, 0, 0)

    def test_workers_of_one_service_and_of_all_stay_under_the_cap_together(self, connect, queue):
        queue.put(batch([job(1), job(2, service="bank")], [charge(1, 40), charge(2, 40, "bank")]))
        assert queue.lease("t", lease_requests([1], 16)).leased
        bank = connect(services=["bank"])
        assert bank.lease("u", lease_requests([2], 3, service="bank")).refused
        assert bank.lease("u", lease_requests([2], 2, service="bank")).leased

    def test_a_pool_that_one_service_cannot_pay_for_is_charged_to_the_others(self, connect, queue):
        queue.put(batch([job(1), job(2, service="bank"), job(3)], [charge(1, 40), charge(2, 40, "bank")]))
        assert connect(services=["shop"]).lease("s", lease_requests([1], 10)).leased
        assert queue.lease("t", lease_requests([3], 8)).leased
        bank = connect(services=["bank"])
        assert bank.lease("u", lease_requests([2], 3, service="bank")).refused
        assert bank.lease("u", lease_requests([2], 2, service="bank")).leased

    # Leases

    def test_a_conversation_waits_until_it_is_quiet_unless_it_has_closed_or_has_an_alarm(self, queue, clock):
        queue.put(batch([job(1), job(2, 0.85)], closed=False))
        queue.put(batch([job(3)]))
        assert {each.key for each in queue.quiet(60, 10)} == {home(2), home(3)}
        clock.days = 61 / DAY
        assert len(queue.quiet(60, 10)) == 3

    def test_with_no_fixed_wait_a_conversation_waits_for_longer_than_its_services_pauses(self, queue, clock):
        for clock.days, number in ((0, 1), (200 / DAY, 2)):
            queue.put(batch([job(number, within=1)], closed=False))
        for clock.days, count in ((450 / DAY, 0), (550 / DAY, 1)):
            assert len(queue.quiet(None, 10)) == len(queue.over(queue.get([home(1)]))) == count

    def test_an_alarm_that_is_in_line_does_not_wait_again_when_another_step_comes(self, queue):
        queue.put(batch([job(1, 0.9)], closed=False))
        queue.update([home(1)], lambda each: setattr(each, "worth", 0.009))
        queue.put(batch([job(2, 0.1, within=1)], closed=False))
        assert [each.key for each in queue.quiet(60, 10)] == [home(1)]

    def test_a_conversation_that_never_pauses_is_ready_after_the_longest_wait(self, queue, clock):
        ready = []
        for number in range(18):
            clock.days = number * 50 / DAY
            queue.put(batch([job(number, within=0)], closed=False))
            ready.append(bool(queue.quiet(60, 10)))
        assert ready == [False] * 17 + [True]

    def test_the_line_is_by_worth_and_a_new_step_takes_a_conversation_out_of_it(self, queue):
        queue.put(batch([job(1, 0.2), job(2, 0.6), job(3, 0.4)]))
        queue.update([home(n) for n in (1, 2, 3)], lambda c: setattr(c, "worth", c.steps[0].risk))
        assert [each.key for each in queue.ranked(10)] == [home(2), home(3), home(1)]
        queue.put(batch([job(4, within=3)], closed=False))
        assert ([each.key for each in queue.ranked(10)], queue.quiet(60, 10)) == ([home(2), home(1)], [])

    def test_a_conversations_jobs_are_leased_together_while_others_arrive(self, queue):
        queue.put(batch([job(1), job(2, within=1)]))
        steps = [step_id(1), step_id(2)]
        queue.lease("t", [jobs.LeaseRequest(home(1), steps, 0, "both")])
        queue.put(batch([job(3, within=1)]))
        assert (queue.quiet(0, 10), states(queue)) == ([], {"leased": 2, "queued": 1})
        queue.settle([jobs.Settlement(home(1), "t", 0, {steps[0]: result(), steps[1]: result("fail")})])
        assert [entry.outcome for entry in entries(queue)] == ["pass", "fail", None]
        assert len(queue.quiet(0, 10)) == queue.snapshot().events["calls"][""] == 1

    def test_waiting_counts_waiting_jobs_only(self, queue):
        assert queue.waiting() == (0, 0)
        queue.put(batch([job(1), job(2)]))
        queue.lease("t", lease_requests([1]))
        waiting, age = queue.waiting()
        assert waiting == 1 and age > 0

    def test_reservations_fill_the_budget_exactly_and_no_cheaper_bid_overtakes(self, queue):
        queue.put(batch([job(number) for number in range(5)], [charge(1, 1.2)]))
        reply = queue.lease("t", lease_requests(range(4), 0.1) + lease_requests([4], 0))
        assert (reply.leased, reply.refused) == ([home(0), home(1), home(2)], home(3))
        assert queue.balance().reserved == pytest.approx(0.3)

    def test_settling_frees_what_a_call_did_not_cost(self, queue):
        queue.put(batch([job(1), job(2)], [charge(1, 6)]))
        assert queue.lease("t", lease_requests([1, 2], 1)).leased == [home(1)]
        queue.settle([ending(1, usd=0.5, result=result())])
        assert queue.balance() == Balance(6, 0.5, 0)
        assert queue.lease("u", lease_requests([2], 1)).leased == [home(2)]

    def test_cost_leaves_the_ledger_as_the_window_rolls(self, queue, clock):
        queue.put(batch([job(1), job(2)], [charge(1, 4)]))
        queue.lease("t", lease_requests([1], 1))
        queue.settle([ending(1, usd=1, result=result())])
        clock.days = 1.1
        queue.put(batch([], [charge(2, 4)]))
        assert (queue.balance(2 * DAY), queue.balance()) == (Balance(8, 1, 0), Balance(4, 0, 0))
        assert queue.lease("t", lease_requests([2], 1)).leased == [home(2)]

    def test_a_lapsed_lease_is_requeued_and_its_reservation_stays_spent(self, queue, clock):
        queue.put(batch([job(1)], [charge(1, 100)]))
        queue.lease("dead", lease_requests([1], 2))
        clock.days = 121 / DAY
        queue.end_lapsed_leases()
        assert queue.lease("alive", lease_requests([1], 2)).balance == Balance(100, 2, 2)
        assert queue.settle([ending(1, "dead", 1, result("fail"))]) == [False]
        assert queue.settle([ending(1, "alive", 1, result())]) == [True]
        assert (entries(queue)[0].outcome, queue.balance()) == ("pass", Balance(100, 3, 0))

    def test_only_its_holder_can_renew_a_lease(self, queue, clock):
        queue.put(batch([job(1), job(2)]))
        queue.lease("t", lease_requests([1, 2]))
        clock.days = 100 / DAY
        queue.renew({home(1): "t", home(2): "other", home(3): "t"})
        clock.days = 130 / DAY
        queue.end_lapsed_leases()
        assert [entry.state for entry in entries(queue)] == ["leased", "queued"]

    def test_settling_twice_counts_once(self, queue):
        queue.put(batch([job(1)], [charge(1, 100)]))
        queue.lease("t", lease_requests([1], 2))
        settlement = ending(1, usd=1, result=result())
        assert queue.settle([settlement]) == queue.settle([settlement]) == [True]
        assert (queue.balance().spent, queue.snapshot().events["outcome"]) == (1, {"pass": 1})

    def test_a_job_that_keeps_failing_is_set_aside_until_retried(self, queue):
        queue.put(batch([job(1)]))
        for error in [None] * 3 + ["it broke"] * jobs.MAX_FAILURES:
            assert queue.lease("t", lease_requests([1])).leased
            queue.settle([ending(1, error=error)])
        [entry] = entries(queue)
        assert (entry.state, entry.failures, entry.last_error) == ("set-aside", jobs.MAX_FAILURES, "it broke")
        assert queue.retry({home(1): [step_id(1)], home(2): [step_id(2)]}) == 1
        assert [(entry.state, entry.failures) for entry in entries(queue)] == [("queued", 0)]

    def test_an_identical_call_waits_for_the_first_and_then_copies_it_for_nothing(self, queue):
        queue.put(batch([job(0), job(1)], [charge(1, 4)]))
        assert queue.lease("t", lease_requests([0, 1], 1, "same")).leased == [home(0)]
        queue.settle([ending(0, usd=1, result=result("fail", cost=1))])
        [(_, copy)] = queue.lease("t", lease_requests([1], 1, "same")).copied
        assert (copy.outcome, copy.result.same_as, copy.result.cost) == ("fail", key(0), 0)
        assert (states(queue), queue.balance()) == ({"done": 2}, Balance(4, 1, 0))

    @pytest.mark.parametrize("case", ["error", "released", "purged", "retried"])
    def test_a_call_with_no_usable_result_is_copied_by_none(self, queue, case):
        queue.put(batch([job(1), job(2)]))
        queue.lease("t", lease_requests([1], digest="same"))
        answer = {"error": result("needs-review", error="refused"), "released": None}.get(case, result())
        queue.settle([ending(1, result=answer)])
        {"purged": queue.purge, "retried": queue.retry}.get(case, len)({home(1): [step_id(1)]})
        assert queue.lease("t", lease_requests([2], digest="same")).leased == [home(2)]

    def test_a_workers_status_is_kept_for_the_services_that_it_serves(self, connect):
        status = WorkerStatus(at=1.5, judge="j", budget=0.1, window_hours=2, running=True, waiting_because="why")
        connect(services=["shop"]).report(status)
        assert [connect(services=s).snapshot().worker for s in (None, ["shop"], ["bank"])] == [status, status, None]

    def test_threads_never_share_a_lease_or_overspend(self, queue):
        queue.put(batch([job(number) for number in range(100)], [charge(1, 240)]))
        with ThreadPoolExecutor(8) as pool:
            replies = pool.map(lambda n: queue.lease(str(n), lease_requests(range(2 * n, 2 * n + 6), 1)), range(40))
            leased = [each for reply in replies for each in reply.leased]
        assert len(set(leased)) == len(leased) == 60
