"""A queue that format 1 wrote opens whole. A subclass supplies its `location`, loaded from format_1/."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otel_gate.evidence.render import evidence_for_step
from otel_gate.model.batch import StepCount
from otel_gate.settings import Settings
from otel_gate.store import format_1, open_queue
from otel_gate.store.ledger import Balance
from otel_gate.store.outbox import Outbox
from tests.store.contract import DAY, Clock
from tests.store.helpers import TRACE, batch, entries, job, key, numbers, states, step_id

FORMAT_1 = Path(__file__).parent / "format_1"
WRITTEN_AT = 1_798_891_067
STATES = ["done", "set-aside", "over-budget", "leased", "queued", "queued"]


def assert_whole(queue):
    assert [(entry.key, entry.state) for entry in entries(queue)] == [(key(n), s) for n, s in enumerate(STATES, 1)]
    assert sum(states(queue).values()) == 6
    assert (queue.balance(), queue.snapshot().under("lost/")) == (Balance(40, 1.5, 2, 40), {"shed": 1})


class MigrationContract:
    @pytest.fixture(autouse=True)
    def clock(self, monkeypatch):
        clock = Clock(monkeypatch)
        clock.days = (WRITTEN_AT - time.time()) / DAY
        return clock

    def test_jobs_evidence_results_ledger_and_counts_come_through(self, location):
        for _ in range(2):
            with open_queue(Settings(queue=location), create=False) as queue:
                assert_whole(queue)
                done, aside, *_, other = conversations = list(queue.conversations())
                texts, snapshot = queue.texts(conversations), queue.snapshot()
            result = done.steps[0].result
            assert (result.outcome, result.explanation, result.cost) == ("fail", "It lied.", 1.5)
            assert (aside.steps[0].failures, aside.steps[0].last_error, aside.steps[0].risk) == (5, "it broke", 0.8)
            assert (other.service, other.steps[0].response_id, other.id) == ("bank", "r6", TRACE)
            assert evidence_for_step(other, texts, step_id(6)) == {"task": "refund the order", "step": "step-6-end"}
            assert (snapshot.under("outcome/"), snapshot.worker.judge) == ({"fail": 1}, "jev:house")

    def test_what_it_had_is_known_when_resent_and_is_not_shed_for_its_size(self, location):
        with open_queue(Settings(queue=location, queue_megabytes=0.01)) as queue:
            assert queue.put(batch([job(1), job(5), job(9)])) == {}
            assert numbers(queue) == [1, 2, 3, 4, 5, 6, 9]

    def test_a_cost_that_had_no_job_is_not_charged_again_when_resent(self, location):
        old = format_1.Old(jobs=[], charged=[key(7)], production=0, spent=0, marks=[], counts={}, worker=None)
        with open_queue(Settings(queue=location)) as queue:
            for step in format_1.migration(old, Settings()):
                queue.write(lambda shelved, step=step: step(shelved.tx))
            queue.put(batch(charges=[StepCount(step_id(7), "shop", 5), StepCount(step_id(8), "shop", 2)]))
            assert queue.balance().production == 42

    def test_its_results_go_to_the_tools_but_not_out_as_events_again(self, location):
        with open_queue(Settings(queue=location)) as queue:
            assert [len(Outbox(queue, target).take(9, 60)) for target in ("otlp", "phoenix")] == [0, 1]

    def test_old_jobs_are_kept_until_their_own_service_says_for_how_long(self, location, clock):
        clock.days += 20
        with open_queue(Settings(queue=location)) as queue:
            assert (queue.expire(), numbers(queue)) == ({}, [1, 2, 3, 4, 5, 6])
            queue.put(batch([job(9, service="bank")]))
            assert numbers(queue) == [1, 2, 3, 4, 5, 9]

    def test_a_lease_that_was_held_lapses_and_is_paid_for(self, location, clock):
        with open_queue(Settings(queue=location)) as queue:
            clock.days += 0.01
            queue.end_lapsed_leases()
            assert (states(queue)["queued"], queue.balance()) == (3, Balance(40, 3.5, 0, 40))

    def test_an_attempt_that_dies_part_of_the_way_is_finished_by_the_next(self, location, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(format_1, "CHUNK", 2)
            patch.setattr(format_1, "_store_totals", lambda *_: 1 / 0)
            with pytest.raises(ZeroDivisionError):
                open_queue(Settings(queue=location))
        with open_queue(Settings(queue=location)) as queue:
            assert_whole(queue)

    def test_openers_at_the_same_time_migrate_it_once(self, location, monkeypatch):
        monkeypatch.setattr(format_1, "CHUNK", 1)
        with ThreadPoolExecutor(4) as pool:
            for queue in list(pool.map(lambda _: open_queue(Settings(queue=location)), range(4))):
                with queue:
                    assert_whole(queue)
