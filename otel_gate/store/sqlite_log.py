"""The write-ahead log, and copying it into the file.

Before 3.51.3, 3.50.7 and 3.44.6, SQLite can corrupt the file if one connection starts a checkpoint just as another
begins the log again: https://sqlite.org/wal.html#walresetbug. Only a writer begins it again. So SQLite's own
checkpoints are off, and ours run while we hold the write lock. The one on closing has the file to itself.
"""

import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from otel_gate.store.migrations import FORMAT

MOST_BYTES = 8 << 20
_EMPTY_BYTES = 32 + 24 + 4096  # the header, and one page with its own


def connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode=rw"
    db = sqlite3.connect(uri, uri=True, timeout=0.02, isolation_level=None, check_same_thread=False)
    try:
        db.executescript(
            f"""PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {MOST_BYTES}; PRAGMA synchronous = FULL;
            PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON"""
        )
    except BaseException:
        db.close()
        raise
    return db


def keep_short(db: sqlite3.Connection, path: Path) -> None:
    """The transaction before this is safe already, so a failure is left for the next writer."""
    with suppress(sqlite3.Error, OSError):
        if _size(path) > MOST_BYTES:
            _checkpoint(db, path)


def empty(db: sqlite3.Connection, path: Path) -> bool:
    """False if another process was using the log. A TRUNCATE checkpoint would go on without the write lock."""
    _checkpoint(db, path)
    db.execute("PRAGMA journal_size_limit = 0")
    try:
        db.execute(f"PRAGMA user_version = {FORMAT}")  # the first write of a new log cuts off the old one
    finally:
        db.execute(f"PRAGMA journal_size_limit = {MOST_BYTES}")
    return _size(path) <= _EMPTY_BYTES


def _checkpoint(db: sqlite3.Connection, path: Path) -> None:
    """It takes a second connection, as none can run a checkpoint inside its own transaction."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        with closing(connect(path)) as other:
            other.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _size(path: Path) -> int:
    return os.stat(f"{path}-wal").st_size  # noqa: PTH116
