"""A file that a released commit wrote is upgraded in place, or read as it is."""

import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from otel_gate.evidence.render import evidence_for_step
from otel_gate.model.batch import ConversationName, StepCount
from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue, sqlite_file
from otel_gate.store.budget import Balance
from otel_gate.store.deliveries import Outbox
from tests.store.frozen import load_sqlite, printed
from tests.store.helpers import FORMAT_1, TRACE, WRITTEN_AT, batch, entries, job, key, numbers, states, step_id
from tests.store.released import (
    NAMES,
    assert_resends_are_known,
    assert_whole,
    frozen,
    in_small_parts,
    opened,
    stop_the_clock,
)

# Stays open on the file as a service of an older release does, and writes to it for each line of input.
OLDER_SERVICE = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
for _ in sys.stdin:
    db.execute("UPDATE counters SET value = value + 1 WHERE family = 'counts/shop' AND name = 'lost/purged'")
    print(db.execute("PRAGMA user_version").fetchone()[0], flush=True)
"""
# Dies in the middle of a transaction, after so many whole ones.
KILLED = """
import os, sys
from otel_gate.settings import Settings
from otel_gate.store import importing, open_queue
from otel_gate.store.older.upgrade import Upgrade
importing.CONVERSATIONS_A_PART, advance, lives = 20, Upgrade.advance, iter(range(int(sys.argv[2])))
Upgrade.advance = lambda *given: (advance(*given), next(lives, None) is None and os.kill(os.getpid(), 9))
open_queue(Settings(queue=sys.argv[1]))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "queue.db"


@pytest.fixture
def load(path, monkeypatch):
    def load(name="format_2/{}", *changes):
        released = frozen(name.format("sqlite"))
        load_sqlite(path, released["queue"] + "".join(f"{change};" for change in changes))
        stop_the_clock(monkeypatch, released["now"])
        return released

    return load


@pytest.mark.parametrize("name", NAMES)
def test_it_is_read_whole_without_a_change_and_then_upgraded_whole(name, path, load, monkeypatch, caplog):
    released, before = load(name), path.read_bytes()
    assert_whole(path, released)
    assert path.read_bytes() == before
    in_small_parts(monkeypatch)
    opened(path, "write").close()
    assert f"upgrading the queue {path}" in caplog.text
    assert b"older_" not in path.read_bytes()
    assert_whole(path, released)
    assert_resends_are_known(path, released)


def test_it_is_left_to_an_older_service_that_has_it_open(path, load, monkeypatch):
    load()
    monkeypatch.setattr(sqlite_file, "LOCK_WAIT_SECONDS", 0.1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", OLDER_SERVICE, path], **pipes) as service:
        for purged in (2, 3):
            print(file=service.stdin, flush=True)
            assert service.stdout.readline() == "2\n"
            assert (
                json.loads(printed("queue", "stats", "--queue", path, "--format", "json"))["lost"]["purged"] == purged
            )
            with pytest.raises(QueueError, match="is not upgraded while another process has it open"):
                opened(path)
    with opened(path) as queue:
        assert queue.snapshot().events["lost"]["purged"] == 3


def test_an_upgrade_that_is_killed_is_finished_by_the_next_process(path, load):
    released = load()
    for lives in (0, 4, 7):
        assert subprocess.run([sys.executable, "-c", KILLED, path, str(lives)], capture_output=True).returncode == -9
    assert_whole(path, released)


def test_openers_at_the_same_time_upgrade_it_once(path, load, monkeypatch):
    released = load("format_1_full/{}")
    in_small_parts(monkeypatch)
    with ThreadPoolExecutor(4) as pool:
        for queue in list(pool.map(lambda _: opened(path), range(4))):
            queue.close()
    assert_whole(path, released)


def test_it_takes_new_steps_meanwhile_even_of_a_conversation_that_has_yet_to_be_copied(path, load, monkeypatch):
    released, count = load(), 0
    in_small_parts(monkeypatch)
    with open_queue(Settings(queue=str(path)), wait=False) as queue:
        while not count or queue.upgrade_some():
            record = replace(job(count := count + 1), name=ConversationName("shop", "growing", is_trace=False))
            assert queue.put(batch([record], closed=False)) == {}
        assert sorted(step.key for step in entries(queue)) == sorted(
            [
                *map(key, range(1, count + 1)),
                *(f"{j['trace_id']}:{j['span_id']}" for j in released["commands"]["queue list"]),
            ]
        )
        parts = [each for each in queue.conversations() if each.id == "growing"]
        assert [any("Un momento" in text for text in queue.texts([part]).values()) for part in parts] == [False, True]


@pytest.mark.parametrize(
    ("name", "change", "lost"),
    [
        ("format_2/{}", "UPDATE records SET value = X'ff7b' WHERE key = 'c/{key}'", True),
        ("format_2/{}", "UPDATE records SET value = '[1]' WHERE key = 'c/{key}'", True),
        (
            "format_2/{}",
            "UPDATE records SET value = replace(value, '\"done\"', '\"dome\"') WHERE key = 'c/{key}'",
            True,
        ),
        ("format_2/{}", "UPDATE records SET value = X'ff' WHERE key NOT LIKE 'c/%'", False),
        ("format_2/{}", "UPDATE entries SET member = 'x' || member || 'x' WHERE name GLOB '[nd][oa][ty][es]*'", False),
        ("format_1_full/{}", "UPDATE jobs SET created = 'x' WHERE id = 1", True),
        ("format_1_full/{}", "UPDATE jobs SET job = X'ff', problem = X'ff'; UPDATE totals SET worker = 7", False),
        ("format_1_full/{}", "UPDATE jobs SET state = 'dome' WHERE id = 1; UPDATE marks SET spent = 'x'", False),
    ],
)
def test_a_damaged_record_does_not_stop_the_rest(name, change, lost, path, load, caplog):
    released = frozen(name.format("sqlite"))
    first = released["api"].get("conversations", [{"key": "", "steps": [{"state": "done"}]}])[0]
    load(name, change.format(key=first["key"]))
    with opened(path) as queue:
        missing = sum("state" in step for step in first["steps"]) * lost
        assert len(entries(queue)) == len(released["commands"]["queue list"]) - missing
    assert "is damaged, and was left out" in caplog.text


@pytest.mark.parametrize("name", NAMES)
def test_it_counts_for_no_more_bytes_than_it_did(name, path, load):
    megabytes = load(name)["commands"]["queue stats"].get("megabytes", 0)
    with opened(path) as queue:
        assert queue.snapshot().bytes <= megabytes * 1e6


class TestTheFirstFrozenFile:
    @pytest.fixture(autouse=True)
    def _load(self, path, monkeypatch):
        load_sqlite(path, (FORMAT_1 / "queue.sql").read_text())
        stop_the_clock(monkeypatch, WRITTEN_AT)

    def test_jobs_evidence_results_ledger_and_counts_come_through(self, path):
        with opened(path, "write") as queue:
            assert [step.state for step in entries(queue)] == [
                "done",
                "set-aside",
                "over-budget",
                "leased",
                *["queued"] * 2,
            ]
            done, aside, *_, other = conversations = list(queue.conversations())
            texts, snapshot = queue.texts(conversations), queue.snapshot()
            assert (numbers(queue), queue.balance()) == ([1, 2, 3, 4, 5, 6], Balance(40, 1.5, 2))
        result = done.steps[0].result
        assert (result.outcome, result.explanation, result.cost) == ("fail", "It lied.", 1.5)
        assert (aside.steps[0].failures, aside.steps[0].last_error, aside.steps[0].risk) == (5, "it broke", 0.8)
        assert (other.service, other.steps[0].response_id, other.id) == ("bank", "r6", TRACE)
        transcript = [{"user": "refund the order"}, {"step": 1, "note": "step-6-end"}, "[the run ended here]"]
        assert evidence_for_step(other, texts, step_id(6)) == {"transcript": transcript}
        assert (snapshot.events["lost"], snapshot.events["outcome"]) == ({"shed": 1}, {"fail": 1})
        assert snapshot.worker.judge == "jev:house"

    def test_what_it_had_is_known_when_resent_and_is_not_shed_for_its_size(self, path):
        with opened(path, queue_megabytes=0.01) as queue:
            assert queue.put(batch([job(1), job(5), job(9)])) == {}
            assert numbers(queue) == [1, 2, 3, 4, 5, 6, 9]

    def test_a_cost_that_had_no_job_is_not_charged_again_when_resent(self, path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO charges VALUES (?, 1)", [key(7)])
        with opened(path) as queue:
            queue.put(batch(charges=[StepCount(step_id(7), "shop", 5), StepCount(step_id(8), "shop", 2)]))
            assert queue.balance().production == 42

    def test_its_results_go_to_the_tools_but_not_out_as_events_again(self, path):
        with opened(path) as queue:
            assert [len(Outbox(queue, target).take(9, 60)) for target in ("otlp", "phoenix")] == [0, 1]

    def test_old_jobs_are_kept_until_their_own_service_says_for_how_long(self, path, monkeypatch):

        stop_the_clock(monkeypatch, WRITTEN_AT + 20 * 86400)
        monkeypatch.setattr("otel_gate.store.queue.EXPIRY_SECONDS", 0)
        with opened(path) as queue:
            assert (queue.expire(), numbers(queue)) == ({}, [1, 2, 3, 4, 5, 6])
            queue.put(batch([job(9, service="bank")]))
            assert numbers(queue) == [1, 2, 3, 4, 5, 9]

    def test_a_lease_that_was_held_lapses_and_is_paid_for(self, path, monkeypatch):
        stop_the_clock(monkeypatch, WRITTEN_AT + 900)
        with opened(path) as queue:
            queue.end_lapsed_leases()
            assert (states(queue)["queued"], queue.balance()) == (3, Balance(40, 3.5, 0))

    def test_a_purge_makes_the_file_smaller(self, path):
        with opened(path) as queue:
            queue.put(batch([job(number, text=f"{number} " * 9000) for number in range(10, 60)]))
        size = path.stat().st_size
        printed("queue", "purge", "--all", "--queue", path)
        assert path.stat().st_size < size / 2
