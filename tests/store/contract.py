"""What every back end must do. A subclass supplies the `location` of an empty queue."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from otel_gate.settings import Settings
from otel_gate.store import QueueError, base, open_queue
from otel_gate.store.records import Balance, Offer, Settlement, State, WorkerStatus
from tests.store.helpers import charge, job, key, offers, result, states

DAY = 86400


def leased(grant):
    return [int(key.partition(":")[2], 16) for key, _ in grant.leased]


class QueueContract:
    @pytest.fixture
    def connect(self, location):
        with ExitStack() as stack:
            yield lambda **settings: stack.enter_context(open_queue(Settings(queue=location, **settings)))

    @pytest.fixture
    def queue(self, connect):
        return connect()

    def test_a_job_comes_back_as_it_was_put(self, connect):
        sent = job(1, evidence={"text": 'é\0"\n😀', "big": 2**60, "empty": [], "none": None}, response_id="r")
        connect().put([sent], [])
        [entry] = connect().entries()
        assert (entry.key, entry.state, entry.job, entry.result) == (key(1), "queued", sent, None)

    def test_half_a_surrogate_pair_does_not_lose_the_batch(self, queue):
        queue.put([job(1, evidence={"text": "cut \ud83d"}), job(2)], [])
        assert [entry.job.evidence for entry in queue.entries()] == [{"text": "cut ?"}, job(2).evidence]

    def test_a_resent_job_is_stored_once_whatever_its_state(self, queue):
        queue.put([job(1), job(1), job(2), job(3)], [])
        queue.lease("t", offers([1, 2]), 2)
        queue.settle([Settlement(key(1), "t", result=result())])
        queue.put([job(1), job(2), job(3), job(4)], [])
        assert states(queue) == {"done": 1, "leased": 1, "queued": 2}

    def test_a_resent_charge_adds_nothing_even_after_a_restart(self, connect):
        first = connect()
        first.put([], [charge(1, 1), charge(1, 1), charge(2, 2)])
        first.close()
        second = connect()
        second.put([], [charge(2, 2)])
        second.put([], [charge(1, 1), charge(3, 4)])
        assert second.balance(DAY).production == 7

    def test_charges_are_remembered_for_the_resend_window_and_then_forgotten(self, connect, monkeypatch):
        monkeypatch.setattr(base, "RESEND_WINDOW", 10)
        queue = connect()
        for end in range(3, 61, 3):
            queue.put([], [charge(number, 1) for number in range(end - 3, end)])
            queue.put([], [charge(number, 1) for number in range(max(0, end - 10), end)])
        assert queue.balance(DAY).production == 60
        queue.put([], [charge(35, 1)])
        assert queue.balance(DAY).production == 61

    def test_an_absurd_charge_does_not_wreck_the_ledger(self, queue):
        queue.put([], [charge(1, float("nan")), charge(2, -5), charge(3, float("inf")), charge(4, 1)])
        assert queue.balance(DAY).production == base.MAX_CHARGE + 1

    def test_a_full_queue_sheds_its_lowest_risk_jobs_and_counts_them(self, connect):
        queue = connect(queue_limit=3)
        assert queue.put([job(1, 0.5), job(2, 0.1), job(3, 0.5)], []) == {}
        assert queue.put([job(4, 0.9), job(5, 0.5)], []) == {"shed": 2}
        assert [entry.key for entry in queue.entries()] == [key(1), key(3), key(4)]
        assert connect().snapshot().counts == {"lost/shed": 2}

    def test_old_jobs_expire_and_only_unjudged_ones_are_a_loss(self, connect, queue):
        queue.put([job(1), job(2), job(3)], [])
        queue.lease("t", offers([1, 2]), 2)
        queue.settle([Settlement(key(1), "t", result=result())])
        time.sleep(0.1)
        assert connect(retention_days=0.05 / DAY).put([job(4)], []) == {"expired": 1}
        assert [entry.key for entry in queue.entries()] == [key(2), key(4)]
        assert queue.snapshot().counts == {"lost/expired": 1}

    def test_the_oldest_results_make_way_for_new_ones(self, connect):
        queue = connect(queue_limit=2)
        for number in range(3):
            queue.put([job(number, 1 - number / 10)], [])
            queue.lease("t", offers([number]), 1)
            queue.settle([Settlement(key(number), "t", result=result())])
        assert queue.put([], []) == {}
        assert [entry.key for entry in queue.entries()] == [key(1), key(2)]

    def test_backlog_counts_waiting_jobs_only(self, queue):
        assert queue.backlog() == (0, 0)
        queue.put([job(1), job(2)], [])
        queue.lease("t", offers([1]), 1)
        waiting, age = queue.backlog()
        assert waiting == 1 and age > 0

    def test_jobs_are_leased_riskiest_first_and_then_oldest_first(self, queue):
        queue.put([job(9, 0.5), job(2, 0.9), job(3, 0.5), job(4, 0), job(5, 1)], [])
        grant = queue.lease("t", offers(range(10)), 4)
        assert (leased(grant), grant.head) == ([5, 2, 9, 3], [key(4)])

    def test_an_unpriced_job_is_not_overtaken(self, queue):
        queue.put([job(1, 0.9), job(2, 0.1)], [])
        grant = queue.lease("t", offers([2, 3]), 2)
        assert (grant.leased, grant.head, grant.needs) == ([], [key(1), key(2)], None)

    def test_reservations_fill_the_budget_exactly_and_no_further(self, queue):
        queue.put([job(number) for number in range(5)], [charge(1, 1.2)])
        grant = queue.lease("t", offers(range(5), 0.1), 5)
        assert (leased(grant), grant.needs) == ([0, 1, 2], 0.1)
        assert grant.balance.reserved == pytest.approx(0.3)

    def test_settling_frees_what_a_call_did_not_cost(self, queue):
        queue.put([job(1), job(2)], [charge(1, 6)])
        assert leased(queue.lease("t", offers([1, 2], 1), 2)) == [1]
        queue.settle([Settlement(key(1), "t", 0.5, result())])
        assert queue.balance(DAY) == Balance(6, 0.5, 0)
        assert leased(queue.lease("u", offers([2], 1), 2)) == [2]

    def test_a_dear_job_is_not_overtaken_by_cheap_ones(self, queue):
        queue.put([job(1, 0.9), job(2, 0.8), job(3, 0.1)], [charge(1, 40)])
        grant = queue.lease("t", offers([1, 2], 6) | offers([3], 1), 3, cheapest=1)
        assert (leased(grant), grant.needs) == ([1], 6)

    def test_a_job_dearer_than_the_whole_allowance_steps_aside_until_it_could_fit(self, queue):
        prices = offers([1], 20) | offers([2, 3], 1)
        queue.put([job(1, 0.9), job(2, 0.2), job(3, 0.1)], [charge(1, 40)])
        assert leased(queue.lease("t", prices, 1, cheapest=1)) == [2]
        assert states(queue) == {"over-budget": 1, "leased": 1, "queued": 1}
        queue.put([], [charge(2, 40)])
        assert queue.lease("t", prices, 1, cheapest=1).needs == 20
        queue.put([], [charge(3, 4)])
        assert leased(queue.lease("t", prices, 2, cheapest=1)) == [1]

    def test_with_no_budget_at_all_jobs_stay_queued(self, queue):
        queue.put([job(1)], [])
        assert queue.lease("t", offers([1], 1), 1, cheapest=1).needs == 1
        assert states(queue) == {"queued": 1}

    def test_cost_leaves_the_ledger_as_the_window_rolls(self, connect):
        queue = connect(budget_window_hours=10 / 3600)
        queue.put([job(1), job(2)], [charge(1, 4)])
        queue.lease("t", offers([1], 1), 1)
        queue.settle([Settlement(key(1), "t", 1, result())])
        time.sleep(0.7)
        queue.put([], [charge(2, 4)])
        assert queue.balance(DAY) == Balance(8, 1, 0)
        assert queue.balance(0.5) == Balance(4, 0, 0)
        assert leased(connect(budget_window_hours=0.5 / 3600).lease("t", offers([2], 1), 1)) == [2]

    def test_a_lapsed_lease_is_requeued_and_its_reservation_stays_spent(self, connect, queue):
        queue.put([job(1)], [charge(1, 100)])
        connect(lease_seconds=0.01).lease("dead", offers([1], 2), 1)
        time.sleep(0.02)
        grant = queue.lease("alive", offers([1], 2), 1)
        assert (grant.leased, grant.balance) == ([(key(1), "")], Balance(100, 2, 2))
        late, timely = Settlement(key(1), "dead", 1, result("fail")), Settlement(key(1), "alive", 1, result())
        assert queue.settle([late, timely]) == [False, True]
        assert (queue.get([key(1)])[0].result, queue.balance(DAY)) == (result(), Balance(100, 3, 0))

    def test_only_its_holder_can_renew_a_lease(self, connect, queue):
        queue.put([job(1), job(2)], [])
        connect(lease_seconds=0.01).lease("t", offers([1, 2]), 2)
        queue.renew({key(1): "t", key(2): "other", key(3): "t"})
        time.sleep(0.02)
        assert queue.lease("u", {}, 2).head == [key(2)]

    def test_settling_twice_counts_once(self, queue):
        queue.put([job(1)], [charge(1, 100)])
        queue.lease("t", offers([1], 2), 1)
        settlement = Settlement(key(1), "t", 1, result(), counts=["outcome/pass"])
        assert queue.settle([settlement]) == queue.settle([settlement]) == [True]
        assert (queue.balance(DAY).spent, queue.snapshot().counts) == (1, {"outcome/pass": 1})

    def test_a_job_that_keeps_failing_is_set_aside_until_retried(self, queue):
        queue.put([job(1)], [])
        for problem in [None] * 3 + ["it broke"] * base.MAX_FAILURES:
            assert leased(queue.lease("t", offers([1]), 1)) == [1]
            queue.settle([Settlement(key(1), "t", problem=problem)])
        [entry] = queue.entries(State.SET_ASIDE)
        assert (entry.failures, entry.problem) == (base.MAX_FAILURES, "it broke")
        assert queue.retry([key(1), key(2)]) == 1
        assert [(entry.state, entry.failures) for entry in queue.entries()] == [("queued", 0)]

    def test_twins_are_leased_for_nothing_beside_or_after_the_first(self, queue):
        same = {key(number): Offer(1, "same") for number in range(3)}
        queue.put([job(number) for number in range(3)], [charge(1, 4)])
        assert queue.lease("t", same, 2).leased == [(key(0), ""), (key(1), key(0))]
        queue.settle([Settlement(key(0), "t", 1, result())])
        assert queue.lease("t", same, 2).leased == [(key(2), key(0))]
        assert queue.balance(DAY) == Balance(4, 1, 0)

    @pytest.mark.parametrize("fate", ["error", "released", "purged", "retried"])
    def test_a_job_with_no_usable_result_is_nobodys_twin(self, queue, fate):
        queue.put([job(1)], [])
        queue.lease("t", {key(1): Offer(0, "same")}, 1)
        ending = {"error": result("needs-review", error="refused"), "released": None}.get(fate, result())
        queue.settle([Settlement(key(1), "t", result=ending)])
        {"purged": queue.remove, "retried": queue.retry}.get(fate, len)([key(1)])
        queue.put([job(2, 0.9)], [])
        assert queue.lease("t", {key(2): Offer(0, "same")}, 1).leased == [(key(2), "")]

    def test_removal_spares_leased_jobs_and_the_ledger(self, queue):
        queue.put([job(1), job(2), job(3)], [charge(1, 100)])
        queue.lease("t", offers([1, 2], 2), 2)
        queue.settle([Settlement(key(1), "t", 1, result())])
        assert queue.retry([key(2)]) == 0
        assert queue.remove([key(number) for number in range(5)]) == 2
        assert (states(queue), queue.snapshot().counts) == ({"leased": 1}, {"lost/purged": 1})
        assert queue.balance(DAY) == Balance(100, 1, 2)

    def test_listing_pages_through_every_job_in_order_of_arrival(self, connect, monkeypatch):
        monkeypatch.setattr(base, "SWEEP", 7)
        queue = connect()
        queue.put([job(number, number / 300) for number in range(300)], [])
        queue.lease("t", offers([299]), 1)
        assert [entry.key for entry in queue.entries()] == [key(number) for number in range(300)]
        assert [entry.key for entry in queue.entries(State.LEASED)] == [key(299)]
        assert [entry.key for entry in queue.entries(containing=f"{200:016x}")] == [key(200)]

    def test_a_workers_status_is_kept(self, connect):
        status = WorkerStatus(at=1.5, judge="j", budget=0.1, window_hours=2, running=True, waiting_because="why")
        connect().report(status)
        assert connect().snapshot().worker == status

    def test_threads_never_share_a_lease_or_overspend(self, queue):
        queue.put([job(number) for number in range(100)], [charge(1, 240)])
        with ThreadPoolExecutor(8) as pool:
            grants = pool.map(lambda n: queue.lease(str(n), offers(range(100), 1), 3), range(40))
            assert sorted(number for grant in grants for number in leased(grant)) == list(range(60))

    def test_reading_does_not_create_a_queue(self, location):
        for _ in range(2):
            with pytest.raises(QueueError, match="does not exist"):
                open_queue(Settings(queue=location), create=False)
