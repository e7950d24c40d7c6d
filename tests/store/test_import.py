"""`queue import`. The integration tests run the contract again, from Redis to PostgreSQL."""

import itertools
import json
import shutil
import subprocess
import sys

import pytest
from msgspec.structs import replace
from pytest import approx

from otel_gate.model.batch import ConversationName
from otel_gate.model.conversation import GAP_TEXT, Finding, Label
from otel_gate.model.errors import GateError
from otel_gate.model.problem import Problem
from otel_gate.store import problems
from otel_gate.store.labels import set_labels
from tests.store.frozen import load_sqlite, printed
from tests.store.helpers import batch, charge, entries, home, job, numbers, result
from tests.store.released import (
    NAMES,
    assert_resends_are_known,
    assert_same,
    assert_whole,
    frozen,
    imported,
    in_small_parts,
    opened,
    stop_the_clock,
)

# Dies in the middle of the transaction that stores its second page of conversations.
KILLED = """
import os
from otel_gate.cli import main
from otel_gate.store import importing
from otel_gate.store.older import merging
importing.CONVERSATIONS_A_PART, store, lives = 20, merging.store, [1]
merging.store = lambda *given, **more: [store(*given, **more), lives.pop() if lives else os.kill(os.getpid(), 9)][0]
main()
"""


def listed(location, *options):
    return json.loads(printed("queue", "list", "--queue", location, "--format", "json", *options))


def by_span(jobs):
    return sorted(jobs, key=lambda each: each["span_id"])


class ImportContract:
    """A subclass names the released `store`, and supplies `load`, which gives a frozen queue a new name each time."""

    @pytest.fixture
    def released(self, request, monkeypatch):
        released = frozen(getattr(request, "param", "format_2/{}").format(self.store))
        stop_the_clock(monkeypatch, released["now"])
        return released

    @pytest.mark.parametrize("released", NAMES, indirect=True)
    def test_it_is_copied_whole_and_once_and_can_be_copied_on_and_back(
        self, released, load, target, tmp_path, monkeypatch
    ):
        in_small_parts(monkeypatch)
        count = imported(load(released["queue"]), target)["copied"]
        again = {"copied": 0, "unchanged": count, "damaged": 0}
        assert imported(load(released["queue"]), target) == again
        onward = tmp_path / "onward.db"
        assert imported(target, onward)["copied"] == count
        assert imported(onward, target) == imported(load(released["queue"]), onward) == again
        for location in (target, onward):
            assert_whole(location, released)
            assert_resends_are_known(location, released)

    @pytest.mark.parametrize("released", NAMES[:2], indirect=True)
    def test_a_second_run_brings_what_the_source_has_gained(self, released, load, target):
        imported(load(released["earlier"]), target)
        imported(load(released["queue"]), target)
        assert_same(by_span(listed(target)), by_span(released["commands"]["queue list"]))
        stats = json.loads(printed("queue", "stats", "--queue", target, "--format", "json"))
        left_out = ("queue", "megabytes", "oldest_waiting_seconds", "failure_rate")
        assert_same(stats, {k: v for k, v in released["commands"]["queue stats"].items() if k not in left_out})
        with opened(target) as queue:
            steps = {step.id: step for conversation in queue.conversations() for step in conversation.steps}
        for step in (step for each in released["api"].get("conversations", ()) for step in each["steps"]):
            for tool, sent in step.get("result_sent", {}).items():
                assert (
                    sent[:1] != [step["result"]["judged_at"]] or steps[step["id"]].result_sent[tool].version == sent[0]
                )
        assert_resends_are_known(target, released)

    def test_what_was_purged_or_relabelled_stays_so_when_its_conversation_goes_on(self, released, load, target):
        imported(load(released["earlier"]), target)
        with opened(target) as queue:
            [purged] = [each for each in queue.conversations() if each.id == "growing"]
            queue.purge({purged.key: [step.id for step in purged.steps]}, erase=True)
            for each in queue.conversations():
                set_labels(queue, {each.key: {step.id: None for step in each.steps if step.label}})
        imported(load(released["queue"]), target)
        with opened(target) as queue:
            [later] = [each for each in queue.conversations() if each.id == "growing"]
            texts = list(queue.texts([later]).values())
            notes = {step.label.note for each in queue.conversations() for step in each.steps if step.label}
        assert not {step.id for step in purged.steps} & {step.id for step in later.steps}
        assert [text for text in texts if "(growing" in text] == ["Un momento (growing, turn 1)"]
        assert GAP_TEXT in texts
        assert notes == {"on second thoughts", ""}

    def test_the_target_keeps_its_own_steps_and_costs(self, released, load, target):
        name = ConversationName("shop", "growing", is_trace=False)
        with opened(target) as queue:
            for number, state in enumerate(("earlier", "queue", "queue")):
                queue.put(batch([replace(job(number), name=name)], [charge(number, 1)], closed=False))
                imported(load(released[state]), target)
            spans = [each["span_id"] for each in released["commands"]["queue list"]]
            assert sorted(numbers(queue)) == [0, 1, 2, *sorted(int(span, 16) for span in spans)]
            assert queue.balance().production == approx(3 + released["api"]["balances"]["None 86400"][0])

    def test_a_run_that_is_killed_is_finished_by_the_next(self, released, load, target):
        command = [sys.executable, "-c", KILLED, "queue", "import", load(released["queue"]), "--queue", target]
        assert subprocess.run(command, capture_output=True).returncode == -9
        assert imported(load(released["queue"]), target)["unchanged"] == 20
        assert_whole(target, released)


class TestBetweenFiles(ImportContract):
    store = "sqlite"

    @pytest.fixture
    def target(self, tmp_path):
        return tmp_path / "target.db"

    @pytest.fixture
    def load(self, tmp_path):
        paths, contents = (tmp_path / f"{number}.db" for number in itertools.count()), {}

        def load(script):
            path = load_sqlite(next(paths), script)
            contents[path] = path.read_bytes()
            return path

        yield load
        assert all(path.read_bytes() == before for path, before in contents.items())

    def test_a_file_is_known_again_after_its_upgrade(self, released, target, tmp_path):
        imported(source := load_sqlite(tmp_path / "source.db", released["queue"]), target)
        opened(source).close()
        assert imported(source, target)["copied"] == 0
        assert_whole(target, released)

    def test_two_queues_add_up(self, load, target, monkeypatch):
        both = [frozen(name.format("sqlite")) for name in NAMES[:2]]
        stop_the_clock(monkeypatch, max(each["now"] for each in both))
        for each in both * 2:
            imported(load(each["queue"]), target)
        with opened(target) as queue:
            assert len(entries(queue)) == sum(len(each["commands"]["queue list"]) for each in both)
            assert queue.balance().production == approx(sum(each["api"]["balances"]["None 86400"][0] for each in both))


def test_what_only_the_current_format_has_is_copied(tmp_path):
    def answer(conversation):
        [step] = conversation.steps
        step.earlier_results, step.result, step.label = [result("pass")], result("fail"), Label("fail", 1.0, "no")
        step.findings = [Finding("judge", "It guessed.", "minor", "guesses")]

    with opened(source := tmp_path / "source.db") as queue:
        queue.put(batch([job(1, end_user="ann")]))
        queue.write(lambda tx: problems.add(tx, [Problem("guesses", "shop", "mistake", "Guesses")]))
        queue.update([home(1)], answer)
        stored = list(queue.conversations())
    imported(source, target := tmp_path / "target.db")
    with opened(target) as queue:
        assert list(queue.conversations()) == stored


def test_a_wrong_source_is_named_and_makes_no_target(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("not a queue")
    causes = {tmp_path / "absent": "does not exist", tmp_path / "empty": "is an empty file", tmp_path: "is not a file"}
    causes |= {tmp_path / "text": "is not an otel-gate queue", "redis://:hunter/2@127.0.0.1:1": "percent-encode"}
    causes |= dict.fromkeys(("redis:/:hunter2@host", "mysql://a:hunter2@host", "password=hunter2"), "neither a file")
    for source, cause in causes.items():
        with pytest.raises(GateError, match=cause) as raised:
            imported(source, tmp_path / "target.db")
        assert "hunter" not in str(raised.value)
    assert not (tmp_path / "target.db").exists()


def test_a_queue_is_not_imported_into_itself(tmp_path):
    older = load_sqlite(tmp_path / "older.db", frozen("format_2/sqlite")["queue"])
    (tmp_path / "link").symlink_to(older)
    opened(current := tmp_path / "current.db").close()
    for source, target in ((older, tmp_path / "link"), (current, shutil.copy(current, tmp_path / "copy.db"))):
        with pytest.raises(GateError, match="is the target too"):
            imported(source, target)
