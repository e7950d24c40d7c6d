import os
import random
import re
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from otel_gate.evidence.render import evidence_for_step
from otel_gate.settings import Settings
from otel_gate.store import QueueError, open_queue, sqlite_file, sqlite_log
from tests.store.contract import QueueContract
from tests.store.deliveries import OutboxContract
from tests.store.helpers import batch, job, numbers, states, step_id
from tests.store.logged import LogsContract
from tests.store.people import PeopleContract
from tests.store.searching import SearchContract

PRELUDE = """
import os, sys
from otel_gate.store import QueueError, open_queue, sqlite
from otel_gate.settings import Settings
from tests.store.helpers import batch, lease_requests, ending, entries, home, numbers, step_id, charge, job
settings = Settings(queue=sys.argv[1])
"""


class TestContract(QueueContract, SearchContract, OutboxContract, PeopleContract, LogsContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "odd ?#% name.db")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "queue.db"


def connect(path):
    return open_queue(Settings(queue=str(path)))


def start(script, *arguments, first=""):
    command = [sys.executable, "-c", first + PRELUDE + script, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes)


def output_of(process):
    output, _ = process.communicate("\n", timeout=120)
    assert process.returncode == 0
    return output


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_the_default_queue_and_its_side_files_are_private(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with open_queue(Settings()) as queue:
        queue.put(batch([job(1)]))
        files = list(Path(queue.name).parent.iterdir())
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in files}
    assert files[0].is_relative_to(tmp_path)
    assert modes == {"queue.db": 0o600, "queue.db-wal": 0o600, "queue.db-shm": 0o600}


def test_an_empty_file_becomes_a_private_queue(path):
    path.touch(0o644)
    connect(path).close()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def text(path):
    path.write_text("my notes\n")


def foreign(path):
    execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE jobs (name); INSERT INTO jobs VALUES ('plumber')")


def newer(path):
    connect(path).close()
    execute(path, "PRAGMA user_version = 4")


def filled(path):
    with connect(path) as queue:
        queue.put(batch([job(number) for number in range(500)]))
    return path.read_bytes()


def truncated(path):
    path.write_bytes(filled(path)[:100_000])


def scribbled(path):
    good = filled(path)
    path.write_bytes(good[:200_000] + b"\xff" * 20_000 + good[220_000:])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (text, "not an otel-gate queue"),
        (foreign, "another program's database"),
        (newer, "format version 4"),
        (truncated, "corrupt"),
        (scribbled, "corrupt"),
    ],
)
def test_a_bad_file_is_named_and_left_as_it_is(path, make, cause):
    make(path)
    before = path.read_bytes(), path.stat().st_mode
    with pytest.raises(QueueError, match=cause):
        connect(path)
    assert (path.read_bytes(), path.stat().st_mode) == before
    assert list(path.parent.iterdir()) == [path]


def test_a_folder_is_not_a_queue(tmp_path):
    with pytest.raises(QueueError, match="is not a file"):
        connect(tmp_path)


def test_a_file_upgraded_by_a_newer_release_is_no_longer_written(path):
    with connect(path) as queue:
        execute(path, "PRAGMA user_version = 4")
        with pytest.raises(QueueError, match="format version 4"):
            queue.put(batch([job(1)]))


def test_a_locked_file_is_named_and_works_again_once_free(path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "LOCK_WAIT_SECONDS", 0.1)
    with connect(path) as queue:
        holder = start("import sqlite3; db = sqlite3.connect(sys.argv[1]); db.execute('BEGIN IMMEDIATE')\n"
                       "print(flush=True); input()", path)  # fmt: skip
        holder.stdout.readline()
        with pytest.raises(QueueError, match="locked by another process"):
            queue.put(batch([job(1)]))
        output_of(holder)
        queue.put(batch([job(1)]))
        assert states(queue) == {"queued": 1}


def test_a_full_disk_is_named_and_the_failed_batch_is_stored_whole_later(path):
    script = """
import resource
queue = open_queue(settings)
queue.put(batch([job(0)], [charge(0, 1)]))
large = batch([job(number) for number in range(1, 1000)], [charge(1, 1)])
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, most))
try:
    queue.put(large)
except QueueError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
print(queue.waiting()[0], queue.balance(3600).production)
queue.put(large)
print(queue.waiting()[0], queue.balance(3600).production)
"""
    error, before, after = output_of(start(script, path)).splitlines()
    assert "the disk is full" in error
    assert (before, after) == ("1 1.0", "1000 2.0")


@pytest.mark.parametrize(("exists", "cause"), [(False, "Permission denied"), (True, "read-only")])
def test_a_read_only_folder_is_named(exists, cause):
    script = """
import tempfile, urllib.parse  # while Python's own files can still be read
if os.getuid() == 0:  # root may write anywhere
    os.setuid(65534)
with tempfile.TemporaryDirectory() as folder:
    settings = Settings(queue=folder + "/queue.db")
    if sys.argv[1] == "True":
        open_queue(settings).close()
    os.chmod(folder, 0o500)
    try:
        open_queue(settings)
    except QueueError as error:
        print(error)
"""
    assert cause in output_of(start(script, exists))


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal", "-shm"]])
def test_a_file_deleted_under_running_processes_is_made_again_and_the_loss_counted(path, suffixes, caplog):
    with connect(path) as queue:
        other = start("queue = open_queue(settings); print(flush=True); input(); queue.put(batch([job(4)]))", path)
        other.stdout.readline()
        queue.put(batch([job(1), job(2)]))
        for suffix in suffixes:
            os.remove(f"{path}{suffix}")  # noqa: PTH107
        assert queue.put(batch([job(3)])) == {"deleted": 2}
        output_of(other)
    with connect(path) as queue:
        assert numbers(queue) == [3, 4]
        assert queue.snapshot().events["lost"] == {"deleted": 2}
    assert "deleted or replaced while it held 2 unjudged jobs" in caplog.text


def test_a_log_deleted_under_a_running_process_loses_nothing(path):
    script = """
queue = open_queue(settings)
queue.put(batch([job(1)]))
os.remove(sys.argv[1] + "-wal")
queue.put(batch([job(2)]))
os._exit(0)
"""
    output_of(start(script, path))
    with connect(path) as queue:
        assert states(queue) == {"queued": 2}


def test_a_damaged_conversation_does_not_hide_or_block_the_others(path, caplog):
    with connect(path) as queue:
        queue.put(batch([job(1), job(2)]))
        execute(path, "UPDATE threads SET lines = '{' WHERE conversation = 1")
        damaged, sound = queue.quiet(0, 9)
        assert evidence_for_step(damaged, queue.texts([damaged]), step_id(1)) is None
        assert evidence_for_step(sound, queue.texts([sound]), step_id(2))
    assert "is damaged" in caplog.text


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def test_the_file_stays_within_its_limit_and_a_purge_empties_it(path):
    with open_queue(Settings(queue=str(path), queue_megabytes=3)) as queue:
        for start in range(0, 3000, 100):
            queue.put(batch([job(n, text=f"private-{n} " + "x" * (n * 37 % 5000)) for n in range(start, start + 100)]))
    assert 2_000_000 < len(on_disk(path)) <= 3_000_000
    with connect(path) as queue:
        queue.purge({each.key: [step.id for step in each.steps] for each in queue.conversations()})
        queue.erase_deleted(thoroughly=False)
        assert len(on_disk(path)) < 600_000  # what was counted lately stays
        assert b"private" not in on_disk(path)


def test_erasing_leaves_no_stale_copy_in_the_file_or_its_log_while_another_process_has_it_open(path):
    """Rows that grow and are interleaved get moved between pages, which leaves copies that deleting misses."""
    dice = random.Random(1)
    with connect(path) as queue:
        other = start("queue = open_queue(settings); print(flush=True); input()", path)
        other.stdout.readline()
        for first in range(0, 2000, 20):
            owners = {number: number // 20 + dice.randrange(20) for number in range(first, first + 20)}
            texts = {n: f"private{owner}x{n} " * dice.randrange(1, 40) for n, owner in owners.items()}
            queue.put(batch([job(number, within=owners[number], text=text) for number, text in texts.items()]))
        for each in queue.conversations():
            if int(each.id.removeprefix("chat-")) % 3:
                queue.purge({each.key: [step.id for step in each.steps]}, erase=True)
        queue.erase_deleted(thoroughly=True)
        files = subprocess.check_output(["cat", *path.parent.iterdir()])  # opening them here would drop our locks
        output_of(other)
    assert {int(owner) % 3 for owner in re.findall(rb"private(\d+)x", files)} == {0}


def test_the_log_is_checkpointed_only_while_no_other_connection_can_write(path, monkeypatch):
    could_write, real = [], sqlite_log.connect

    def watched(file):
        db = real(file)
        db.set_trace_callback(lambda statement: "wal_checkpoint" in statement and could_write.append(can_write()))
        assert db.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)
        return db

    def can_write():
        with closing(sqlite3.connect(path, timeout=0)) as other, suppress(sqlite3.OperationalError):
            return bool(other.execute("BEGIN IMMEDIATE"))
        return False

    monkeypatch.setattr(sqlite_log, "connect", watched)
    monkeypatch.setattr(sqlite_log, "MOST_BYTES", 300_000)
    with connect(path) as queue:
        for number in range(50):
            queue.put(batch([job(number)]))
            assert Path(f"{path}-wal").stat().st_size < 500_000
        queue.erase_deleted(thoroughly=True)
        assert can_write()
    assert len(could_write) > 3 and not any(could_write)


def test_processes_that_create_and_fill_one_file_together_store_everything_once(path):
    script = """
print(flush=True); input()
queue, first = open_queue(settings), int(sys.argv[2])
for start in range(first, first + 400, 10):
    some = range(start, start + 10)
    queue.put(batch([job(number) for number in some], [charge(number, 1) for number in some]))
"""
    writers = [start(script, path, first) for first in range(0, 1200, 200)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        print(file=writer.stdin, flush=True)
    for writer in writers:
        output_of(writer)
    with connect(path) as queue:
        assert (states(queue), queue.balance(3600).production) == ({"queued": 1400}, 1400)


@pytest.mark.parametrize("first", ["", "from gevent import monkey; monkey.patch_all()"], ids=["threads", "gevent"])
def test_a_forked_child_keeps_its_jobs_after_its_parent_closes_the_file(path, first):
    script = """
parent = open_queue(settings)
parent.put(batch([job(1)]))
opened, closed = os.pipe(), os.pipe()
if not (pid := os.fork()):
    child = open_queue(settings)
    os.write(opened[1], b".")
    os.read(closed[0], 1)
    assert os.path.exists(sys.argv[1] + "-wal")
    child.put(batch([job(2)]))
    os._exit(0)
os.read(opened[0], 1)
parent.put(batch([job(3)], [charge(3, 1)]))
parent.close()
os.write(closed[1], b".")
assert os.waitpid(pid, 0)[1] == 0
"""
    output_of(start(script, path, first=first))
    with connect(path) as queue:
        assert states(queue) == {"queued": 3}


def test_a_file_whose_set_up_has_only_begun_is_not_taken_for_another_programs(tmp_path):
    path = tmp_path / "queue.db"
    begun = sqlite3.connect(path)
    begun.execute("PRAGMA auto_vacuum = FULL")
    begun.close()
    assert path.stat().st_size
    with open_queue(Settings(queue=str(path))) as queue:
        assert queue.waiting()[0] == 0
