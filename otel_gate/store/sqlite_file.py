"""Transactions on a queue file that stay safe across forks, deletion and other people's files."""

import _thread
import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from otel_gate.store import QueueError
from otel_gate.store.backend import FORMAT_VERSION

APPLICATION_ID = b"OTGQ"
LOCK_WAIT_SECONDS = 5.0
CHECKED_BYTES = 16 << 20  # a larger file would take too long to check whole on opening

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_CORRUPT: "is corrupt; move it away to start a new one",
    sqlite3.SQLITE_NOTADB: "is corrupt; move it away to start a new one",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk is full or failing",
    sqlite3.SQLITE_READONLY: "cannot be written: the file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check the permissions of the file and its folder",
}

T = TypeVar("T")
SetUp = Callable[[sqlite3.Connection, int], None]  # given the version that the file has
log = logging.getLogger(__name__)

# SQLite's locks belong to the process. A child that inherits a connection believes that it holds them, even through
# a new connection, and loses data. So every connection is closed before a fork, and opened again when next needed.
# gevent patches threading.RLock into one that can miss a release on another thread, which would hang the fork.
_lock = _thread.RLock()
_files: "WeakSet[QueueFile]" = WeakSet()


def _before_fork() -> None:
    _lock.acquire()
    for file in _files:
        file.close()


def _in_child() -> None:
    global _lock
    _lock = _thread.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=lambda: _lock.release(), after_in_child=_in_child)


class QueueFile:
    def __init__(self, path: Path, set_up: SetUp, count_unjudged: str, create: bool) -> None:
        self.path = path
        self.jobs_deleted = 0  # unjudged jobs that went with a deleted file, until the queue has counted them
        self._set_up, self._count_unjudged = set_up, count_unjudged
        self._create = create
        self._db: sqlite3.Connection | None = None
        self._inodes: list[int | None] = []
        self.run(lambda db: None, begin="BEGIN")

    def run(self, work: Callable[[sqlite3.Connection], T], begin: str = "BEGIN IMMEDIATE") -> T:
        """Do `work` in one transaction. Waiting for another process happens outside the lock that a fork needs."""
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                with _lock:
                    return self._transact(work, begin)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    self.close()
                    raise self._error(f"{_CAUSES.get(code, 'cannot be used')} ({error})") from error
            except OSError as error:
                raise self._error(f"cannot be opened: {error.strerror}") from error
            time.sleep(0.002)

    def close(self) -> None:
        with _lock:
            if self._db:
                self._db.close()
            self._db = None

    def empty_log(self) -> None:
        """Deleted content stays in the write-ahead log until this is done. A reader in another process prevents it."""
        with _lock, suppress(sqlite3.Error):
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _transact(self, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
        orphans = self._leave_deleted_file(self._db) if self._db and self._find_inodes() != self._inodes else 0
        db = self._db or self._connect(orphans)
        with db:
            db.execute(begin)
            self._check_version(db.execute("PRAGMA user_version").fetchone()[0])
            result = work(db)
        if self._find_inodes() != self._inodes:
            raise self._error("was deleted during a write")
        return result

    def _leave_deleted_file(self, db: sqlite3.Connection) -> int:
        """Returns how many unjudged jobs went with the file."""
        orphans = 0
        with suppress(sqlite3.Error):
            if self._find_inodes()[0] == self._inodes[0]:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # only the log went, and it is still open here
            else:
                orphans = int(db.execute(self._count_unjudged).fetchone()[0])
                log.warning("the queue %s was deleted or replaced while it held %d unjudged jobs", self.path, orphans)
        self.close()
        return orphans

    def _connect(self, orphans: int) -> sqlite3.Connection:
        self._check_header()
        db = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0.02,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
        )
        try:
            db.execute("PRAGMA synchronous = FULL")
            db.execute("PRAGMA secure_delete = ON")
            if self not in _files and 0 < self.path.stat().st_size <= CHECKED_BYTES:
                self._check_pages(db)
            if db.execute("PRAGMA user_version").fetchone()[0] < FORMAT_VERSION and self._upgrade(db):
                self.jobs_deleted += orphans
            if not db.execute("PRAGMA auto_vacuum").fetchone()[0]:
                _make_shrinkable(db)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute(f"PRAGMA journal_size_limit = {4 << 20}")
            db.execute("PRAGMA wal_autocheckpoint = 2000")
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("SELECT 1 FROM counters LIMIT 1").fetchall()  # the first read makes the log
        except BaseException:
            db.close()
            raise
        self._db, self._inodes = db, self._find_inodes()
        _files.add(self)
        return db

    def _check_header(self) -> None:
        """Refuse a file that is not ours before SQLite sees it, since even opening one can change it."""
        inode = self._find_inodes()[0]
        if any(file._db and file.path == self.path and file._inodes[0] == inode for file in _files):
            return  # checked already, and closing a second descriptor would drop that connection's locks
        if inode is None:
            if not self._create:
                raise self._error("does not exist; a service or sidecar makes it when it first queues a step")
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        if not self.path.is_file():
            raise self._error("is not a file")
        with self.path.open("rb") as file:
            header = file.read(100)
        # A process that is setting the file up first writes a header with no schema and no application id.
        is_sqlite = header.startswith(b"SQLite format 3\0")
        if not header or (is_sqlite and not any(header[40:44] + header[68:72])):
            if not self._create:
                raise self._error("is an empty file")
        elif not is_sqlite:
            raise self._error("is corrupt, or is not an otel-gate queue; it was left as it is")
        elif header[68:72] != APPLICATION_ID:
            raise self._error("is another program's database, not an otel-gate queue; it was left as it is")
        else:
            self._check_version(int.from_bytes(header[60:64]))

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise self._error(f"has format version {version}, newer than this release reads; upgrade otel-gate")

    def _check_pages(self, db: sqlite3.Connection) -> None:
        if db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise self._error(_CAUSES[sqlite3.SQLITE_CORRUPT])

    def _upgrade(self, db: sqlite3.Connection) -> bool:
        """Set up a new file, or migrate an older one. False when another process got there first."""
        with db:
            db.execute("BEGIN EXCLUSIVE")
            if (version := db.execute("PRAGMA user_version").fetchone()[0]) >= FORMAT_VERSION:
                return False
            if not version:
                self.path.chmod(0o600)  # SQLite gives the side files the same mode
                # Processes that had a deleted queue open may still share its index.
                Path(f"{self.path}-shm").unlink(missing_ok=True)
            self._set_up(db, version)
            db.execute(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        return True

    def _find_inodes(self) -> list[int | None]:
        return [_inode(f"{self.path}{suffix}") for suffix in ("", "-wal")]

    def _error(self, cause: str) -> QueueError:
        return QueueError(f"the queue {self.path} {cause}")


def _make_shrinkable(db: sqlite3.Connection) -> None:
    """Not done before the file is set up, when another process would find a header that is not yet ours."""
    with suppress(sqlite3.OperationalError):  # it is busy, or the disk is full; the next to open it tries again
        db.execute("PRAGMA page_size = 2048")  # records are small, and the end of each page is wasted
        db.execute("PRAGMA auto_vacuum = FULL")
        db.execute("VACUUM")


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - twice a transaction, where making a Path costs more than the call
    except FileNotFoundError:
        return None
