"""Transactions on a queue file that stay safe across forks, deletion, older releases and other people's files."""

import _thread
import logging
import os
import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from weakref import WeakSet

from otel_gate.store import QueueError, sqlite_log
from otel_gate.store.database import MISSING, Access, T
from otel_gate.store.migrations import FORMAT, too_new

APPLICATION_ID = b"OTGQ"
LOCK_WAIT_SECONDS = 5.0
CHECKED_BYTES = 16 << 20  # a larger file would take too long to check whole on opening
REWRITTEN_BYTES = 4 << 20  # or to rewrite

_CAUSES = {
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_CORRUPT: "is corrupt; move it away to start a new one",
    sqlite3.SQLITE_NOTADB: "is corrupt; move it away to start a new one",
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written: the disk is full or failing",
    sqlite3.SQLITE_READONLY: "cannot be written: the file or its folder is read-only",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened: check the permissions of the file and its folder",
}
_REWRITE = "PRAGMA auto_vacuum = FULL; VACUUM"  # until this, a file of format 1 never shrinks
_IN_USE = "has an older format, and is not upgraded while another process has it open; stop or upgrade that process"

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
    def __init__(self, path: Path, access: Access, set_up: SetUp) -> None:
        self.path = path
        self.jobs_deleted = 0  # unjudged jobs that went with a deleted file, until the queue has counted them
        self.is_older = False  # and was left so, as it is only to be read
        self._access, self._set_up = access, set_up
        self._db: sqlite3.Connection | None = None
        self._copy: sqlite3.Connection | None = None
        self._inodes: list[int | None] = []
        self.run(lambda db: None, writes=False)

    def run(self, work: Callable[[sqlite3.Connection], T], writes: bool) -> T:
        """Do `work` in one transaction."""
        return self._patiently(lambda: work(self._copy) if self._copy else self._transact(work, writes))

    def use_copy(self, fill: Callable[[sqlite3.Connection, sqlite3.Connection], None]) -> None:
        """From now on, read a private database that is filled from this one, and that SQLite deletes at the end."""
        copy = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        copy.execute("BEGIN")
        self._set_up(copy, 0)
        self.run(lambda db: fill(db, copy), writes=False)
        self.close()
        self._copy = copy

    def erase_deleted(self, thoroughly: bool) -> None:
        """Deleted rows are overwritten, but a page can hold a stale copy of a row that once moved to another."""
        if thoroughly:
            self._patiently(lambda: self._connected().executescript(_REWRITE))
        deadline = time.monotonic() + (6 * LOCK_WAIT_SECONDS if thoroughly else 0)
        while not self._patiently(lambda: sqlite_log.empty(self._connected(), self.path)) and thoroughly:
            if time.monotonic() > deadline:
                raise self._error("still has deleted text in its log, which another process is reading; try again")
            time.sleep(0.05)

    def close(self) -> None:
        with _lock:
            if self._db:
                self._db.close()
            self._db = None

    def _patiently(self, action: Callable[[], T]) -> T:
        """Waiting for another process happens outside the lock that a fork needs."""
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                with _lock:
                    return action()
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    self.close()
                    cause = f"{_CAUSES.get(code, 'cannot be used')} ({error})"
                    raise self._error(getattr(error, "__notes__", [cause])[0]) from error
            except OSError as error:
                raise self._error(f"cannot be opened: {error.strerror}") from error
            time.sleep(0.002 if self._db else random.uniform(0, 0.05))

    def _transact(self, work: Callable[[sqlite3.Connection], T], writes: bool) -> T:
        with self._connected() as db:
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            self._version(db)
            result = work(db)
        if self._find_inodes() != self._inodes:
            raise self._error("was deleted during a write")
        if writes:
            sqlite_log.keep_short(db, self.path)
        return result

    def _connected(self) -> sqlite3.Connection:
        orphans = self._leave_deleted_file(self._db) if self._db and self._find_inodes() != self._inodes else 0
        return self._db or self._connect(orphans)

    def _leave_deleted_file(self, db: sqlite3.Connection) -> int:
        """Returns how many unjudged jobs went with the file."""
        orphans = 0
        with suppress(sqlite3.Error):
            if self._find_inodes()[0] == self._inodes[0]:
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # only the log went, and it is still open here
            else:
                [orphans] = db.execute("SELECT count(*) FROM jobs WHERE state <> 'done'").fetchone()
                log.warning("the queue %s was deleted or replaced while it held %d unjudged jobs", self.path, orphans)
        self.close()
        return orphans

    def _connect(self, orphans: int) -> sqlite3.Connection:
        self._check_header()
        with closing(sqlite_log.connect(self.path)) as db:
            version = self._version(db)
            self.is_older = version < FORMAT and self._access == "read"
            if version < FORMAT and not self.is_older and self._upgrade(db, version):
                self.jobs_deleted += orphans
        db = sqlite_log.connect(self.path)
        try:
            if self not in _files:
                self._check_pages(db)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()  # the first read makes the log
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
            if self._access != "create":
                raise self._error(MISSING)
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch(mode=0o600)
        if not self.path.is_file():
            raise self._error("is not a file")
        with self.path.open("rb") as file:
            header = file.read(100)
        # A process that is setting the file up first writes a header with no schema and no application id.
        is_sqlite = header.startswith(b"SQLite format 3\0")
        if not header or (is_sqlite and not any(header[40:44] + header[68:72])):
            if self._access != "create":
                raise self._error("is an empty file")
        elif not is_sqlite:
            raise self._error("is corrupt, or is not an otel-gate queue; it was left as it is")
        elif header[68:72] != APPLICATION_ID:
            raise self._error("is another program's database, not an otel-gate queue; it was left as it is")
        elif (version := int.from_bytes(header[60:64])) > FORMAT:
            raise self._error(too_new(version))

    def _version(self, db: sqlite3.Connection) -> int:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise self._error(too_new(version))
        return version

    def _check_pages(self, db: sqlite3.Connection) -> None:
        if self.path.stat().st_size <= CHECKED_BYTES and db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise self._error(_CAUSES[sqlite3.SQLITE_CORRUPT])

    def _upgrade(self, db: sqlite3.Connection, version: int) -> bool:
        """Set up a new file, or begin on an older one. False when another process got there first."""
        # An older release would lose all its later jobs. In this mode, its open connection stops the transaction.
        db.execute("PRAGMA locking_mode = EXCLUSIVE" if version else "PRAGMA auto_vacuum = FULL")
        with db:
            try:
                db.execute("BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if version and error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
                    error.add_note(_IN_USE)
                raise
            if (version := self._version(db)) == FORMAT:
                return False
            if version:
                self._check_pages(db)
            else:
                self.path.chmod(0o600)  # SQLite gives the side files the same mode
                # Processes that had a deleted queue open may still share its index.
                Path(f"{self.path}-shm").unlink(missing_ok=True)
            self._set_up(db, version)
            db.execute(f"PRAGMA application_id = {int.from_bytes(APPLICATION_ID)}")
            db.execute(f"PRAGMA user_version = {FORMAT}")
        if version == 1 and self.path.stat().st_size <= REWRITTEN_BYTES:
            db.executescript(_REWRITE)
        return True

    def _find_inodes(self) -> list[int | None]:
        return [_inode(f"{self.path}{suffix}") for suffix in ("", "-wal")]

    def _error(self, cause: str) -> QueueError:
        return QueueError(f"the queue {self.path} {cause}")


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - twice a transaction, where making a Path costs more than the call
    except FileNotFoundError:
        return None
