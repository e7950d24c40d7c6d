"""The queue in one SQLite file, shared by the processes of one machine."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from sqlite3 import Connection

import msgspec
import platformdirs

from otel_gate.settings import Settings
from otel_gate.store import base
from otel_gate.store.base import JobRow, Queue, decode_entry, encode
from otel_gate.store.records import Balance, Entry, Grant, Offer, Settlement, Snapshot, State, WorkerStatus
from otel_gate.store.sqlite_file import QueueFile

SCHEMA = [
    """CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, state TEXT NOT NULL DEFAULT 'queued',
        priority INTEGER NOT NULL, created REAL NOT NULL, failures INTEGER NOT NULL DEFAULT 0, problem TEXT,
        token TEXT, deadline REAL, usd REAL, digest TEXT, result BLOB, job BLOB NOT NULL)""",
    "CREATE INDEX line ON jobs (state, priority DESC)",
    "CREATE INDEX age ON jobs (state, created)",
    "CREATE INDEX twins ON jobs (digest) WHERE digest IS NOT NULL",
    "CREATE INDEX prices ON jobs (usd) WHERE state = 'over-budget'",
    # Counting rows takes a scan, so the counts are kept: by `_put` for new jobs, and by these triggers after that.
    "CREATE TABLE states (state TEXT PRIMARY KEY, jobs INTEGER NOT NULL) WITHOUT ROWID",
    "INSERT INTO states VALUES " + ", ".join(f"('{state}', 0)" for state in State),
    """CREATE TRIGGER moved AFTER UPDATE OF state ON jobs BEGIN
        UPDATE states SET jobs = jobs - 1 WHERE state = old.state;
        UPDATE states SET jobs = jobs + 1 WHERE state = new.state; END""",
    """CREATE TRIGGER removed AFTER DELETE ON jobs BEGIN
        UPDATE states SET jobs = jobs - 1 WHERE state = old.state; END""",
    "CREATE TABLE charges (key TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE TABLE totals (production REAL, spent REAL, charges INTEGER, marked REAL, worker BLOB)",
    "INSERT INTO totals VALUES (0, 0, 0, 0, NULL)",
    "CREATE TABLE marks (at REAL PRIMARY KEY, production REAL, spent REAL) WITHOUT ROWID",
    "CREATE TABLE counts (name TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID",
]
# Each statement lets go of the GIL, and a busy host keeps it for milliseconds, so rows go in many to a statement.
ROWS_A_STATEMENT = 320  # three variables each, and SQLite before 3.32 takes 999
IN_KEYS = "key IN (SELECT value FROM json_each(?))"


class SqliteQueue(Queue):
    def __init__(self, settings: Settings, create: bool) -> None:
        super().__init__(settings)
        if settings.queue == "default":
            path = platformdirs.user_state_path("otel-gate", appauthor=False) / "queue.db"
        else:
            path = Path(str(settings.queue)).expanduser()
        self.name = str(path)
        self._file = QueueFile(path.resolve(), SCHEMA, create)

    def _put(self, jobs: list[JobRow], charges: dict[str, float]) -> dict[str, int]:
        def put(db: Connection) -> dict[str, int]:
            now, added = time.time(), 0
            for start in range(0, len(jobs), ROWS_A_STATEMENT):
                rows = jobs[start : start + ROWS_A_STATEMENT]
                values = ",".join(["(?1,?,?,?)"] * len(rows))
                insert = f"INSERT OR IGNORE INTO jobs (created, key, priority, job) VALUES {values}"
                added += db.execute(insert, (now, *chain.from_iterable(rows))).rowcount
            if added:
                db.execute("UPDATE states SET jobs = jobs + ? WHERE state = 'queued'", (added,))
            if charges:
                self._record(db, now, production=_new_charges(db, charges))
            return self._tidy(db, now)

        return self._file.run(put)

    def lease(self, token: str, offers: Mapping[str, Offer], count: int, cheapest: float = 0.0) -> Grant:
        def lease(db: Connection) -> Grant:
            now = time.time()
            lapsed = db.execute("SELECT key, usd FROM jobs WHERE state = 'leased' AND deadline < ?", (now,))
            for key, usd in lapsed.fetchall():
                self._record(db, now, spent=usd)
                _release(db, key, base.LEASE_EXPIRED)
            lost = self._tidy(db, now)
            balance = self._balance(db, now - self._window)
            allowance = self._budget * balance.production + base.ROUNDING
            db.execute(
                "UPDATE jobs INDEXED BY prices SET state = 'queued' WHERE state = 'over-budget' AND usd <= ?",
                (allowance,),
            )
            leased: list[tuple[str, str]] = []
            needs = None
            for key in _head(db, len(offers)):
                if len(leased) == count or key not in offers:
                    break
                offer, left = offers[key], allowance - balance.spent - balance.reserved
                twin = db.execute("SELECT key FROM jobs WHERE digest = ?", (offer.digest,)).fetchone()
                usd, digest = (0.0, None) if twin else (offer.usd, offer.digest)
                if not usd or usd <= left:
                    db.execute(
                        "UPDATE jobs SET state = 'leased', token = ?, deadline = ?, usd = ?, digest = ? WHERE key = ?",
                        (token, now + self._lease_seconds, usd, digest, key),
                    )
                    balance.reserved += usd
                    leased.append((key, twin[0] if twin else ""))
                elif usd > allowance and 0 < cheapest <= left:
                    db.execute("UPDATE jobs SET state = 'over-budget', usd = ? WHERE key = ?", (usd, key))
                else:
                    needs = usd
                    break
            return Grant(leased, _head(db, 2 * count), needs, balance, lost)

        return self._file.run(lease)

    def renew(self, tokens: Mapping[str, str]) -> None:
        update = "UPDATE jobs SET deadline = ? WHERE key = ? AND token = ? AND state = 'leased'"
        self._file.run(
            lambda db: db.executemany(update, [(time.time() + self._lease_seconds, *each) for each in tokens.items()])
        )

    def settle(self, settlements: Sequence[Settlement]) -> list[bool]:
        def settle(db: Connection) -> list[bool]:
            held, spent, counts = [], 0.0, Counter[str]()
            for each in settlements:
                row = db.execute("SELECT state FROM jobs WHERE key = ? AND token = ?", (each.key, each.token))
                found = row.fetchone()
                held.append(found is not None)
                if found != ("leased",):
                    continue
                spent += each.usd
                counts.update(each.counts)
                if each.result is None:
                    _release(db, each.key, each.problem)
                else:
                    db.execute(
                        "UPDATE jobs SET state = 'done', result = ?, digest = iif(?, digest, NULL) WHERE key = ?",
                        (encode(each.result), each.result.error is None, each.key),
                    )
            self._record(db, time.time(), spent=spent)
            _count(db, counts)
            return held

        return self._file.run(settle)

    def get(self, keys: Sequence[str]) -> list[Entry]:
        select = f"SELECT key, state, created, failures, problem, result, job FROM jobs WHERE {IN_KEYS} ORDER BY id"
        rows = self._file.run(lambda db: db.execute(select, (_json(keys),)).fetchall(), "BEGIN")
        return [decode_entry(*row) for row in rows]

    def _page(self, after: int, state: State | None, containing: str) -> tuple[list[str], int | None]:
        select = "SELECT id, key, state FROM jobs WHERE id > ? ORDER BY id LIMIT ?"
        rows = self._file.run(lambda db: db.execute(select, (after, base.SWEEP)).fetchall(), "BEGIN")
        keys = [key for _, key, found in rows if state in (None, found) and containing in key]
        return keys, rows[-1][0] if rows else None

    def retry(self, keys: Sequence[str]) -> int:
        update = f"""UPDATE jobs SET state = 'queued', failures = 0, problem = NULL, token = NULL, digest = NULL,
            result = NULL WHERE {IN_KEYS} AND state NOT IN ('queued', 'leased')"""
        return self._file.run(lambda db: db.execute(update, (_json(keys),)).rowcount)

    def remove(self, keys: Sequence[str]) -> int:
        def remove(db: Connection) -> int:
            db.execute("PRAGMA secure_delete = ON")
            done = db.execute(f"DELETE FROM jobs WHERE {IN_KEYS} AND +state = 'done'", (_json(keys),)).rowcount
            unjudged = db.execute(f"DELETE FROM jobs WHERE {IN_KEYS} AND state != 'leased'", (_json(keys),)).rowcount
            _count(db, {"lost/purged": unjudged})
            return done + unjudged

        return self._file.run(remove)

    def balance(self, window_seconds: float) -> Balance:
        return self._file.run(lambda db: self._balance(db, time.time() - window_seconds), "BEGIN")

    def snapshot(self) -> Snapshot:
        def snapshot(db: Connection) -> Snapshot:
            worker = db.execute("SELECT worker FROM totals").fetchone()[0]
            return Snapshot(
                _states(db, time.time()),
                dict(db.execute("SELECT name, count FROM counts")),
                msgspec.json.decode(worker, type=WorkerStatus) if worker else None,
            )

        return self._file.run(snapshot, "BEGIN")

    def report(self, status: WorkerStatus) -> None:
        self._file.run(lambda db: db.execute("UPDATE totals SET worker = ?", (encode(status),)))

    def close(self) -> None:
        self._file.close()

    def _tidy(self, db: Connection, now: float) -> dict[str, int]:
        """Enforce retention and the limit. Dropping a job that is done is no loss."""
        lost = Counter(deleted=self._file.jobs_deleted)
        for state, (jobs, age) in _states(db, now).items():
            if state == State.LEASED:
                continue
            expired = shed = 0
            delete = "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE state = ? {} LIMIT ?)"
            if age > self._retention:
                old = delete.format("AND created < ? ORDER BY created")
                expired = db.execute(old, (state, now - self._retention, base.SWEEP)).rowcount
            if jobs - expired > self._limit:
                last = delete.format("ORDER BY created" if state == State.DONE else "ORDER BY priority, id DESC")
                shed = db.execute(last, (state, jobs - expired - self._limit)).rowcount
            if state != State.DONE:
                lost.update(expired=expired, shed=shed)
        _count(db, {f"lost/{reason}": count for reason, count in lost.items()})
        self._file.jobs_deleted = 0
        return dict(+lost)

    def _record(self, db: Connection, now: float, production: float = 0.0, spent: float = 0.0) -> None:
        if not production and not spent:
            return
        mark = "INSERT OR IGNORE INTO marks SELECT ?, production, spent FROM totals WHERE marked <= ?"
        if db.execute(mark, (now, now - self._grain)).rowcount:
            db.execute("UPDATE totals SET marked = ?", (now,))
            db.execute("DELETE FROM marks WHERE at < ?", (now - base.LEDGER_DAYS * 86400,))
        db.execute("UPDATE totals SET production = production + ?, spent = spent + ?", (production, spent))

    def _balance(self, db: Connection, since: float) -> Balance:
        row = db.execute(
            """SELECT coalesce(production - (SELECT production FROM marks WHERE at >= ? ORDER BY at LIMIT 1), 0.0),
                coalesce(spent - (SELECT spent FROM marks WHERE at >= ? ORDER BY at LIMIT 1), 0.0),
                (SELECT total(usd) FROM jobs WHERE state = 'leased') FROM totals""",
            (since, since - self._grain),
        )
        return Balance(*row.fetchone())


def _new_charges(db: Connection, charges: dict[str, float]) -> float:
    """Remember the charges, and return the sum of those not seen before."""
    position = db.execute("SELECT charges FROM totals").fetchone()[0]
    batch = (position, _json(charges))
    added = db.execute("INSERT OR IGNORE INTO charges SELECT key, ? FROM json_each(?)", batch).rowcount
    if not added:
        return 0.0
    usd = sum(charges.values())
    if added < len(charges):
        new = "SELECT total(value) FROM json_each(?2) AS sent CROSS JOIN charges USING (key) WHERE position = ?1"
        usd = db.execute(new, batch).fetchone()[0]
    db.execute("UPDATE totals SET charges = charges + ?", (added,))
    # Forgetting takes a scan, so it is done once a window. The batch that straddles the window's edge stays.
    if (position + added) // base.RESEND_WINDOW > position // base.RESEND_WINDOW:
        forget = "DELETE FROM charges WHERE position < (SELECT max(position) FROM charges WHERE position <= ?)"
        db.execute(forget, (position + added - base.RESEND_WINDOW,))
    return usd


def _release(db: Connection, key: str, problem: str | None) -> None:
    db.execute(
        """UPDATE jobs SET state = CASE WHEN failures + ?1 >= ?2 THEN 'set-aside' ELSE 'queued' END,
            failures = failures + ?1, problem = coalesce(?3, problem), token = NULL, digest = NULL WHERE key = ?4""",
        (problem is not None, base.MAX_FAILURES, problem, key),
    )


def _head(db: Connection, count: int) -> list[str]:
    select = "SELECT key FROM jobs WHERE state = 'queued' ORDER BY priority DESC, id LIMIT ?"
    return [key for (key,) in db.execute(select, (count,))]


def _states(db: Connection, now: float) -> dict[State, tuple[int, float]]:
    rows = db.execute("SELECT state, jobs, (SELECT min(created) FROM jobs WHERE state = states.state) FROM states")
    return {State(state): (jobs, max(0.0, now - (oldest or now))) for state, jobs, oldest in rows}


def _count(db: Connection, counts: Mapping[str, int]) -> None:
    for name, count in counts.items():
        if count:
            add = "INSERT INTO counts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET count = count + ?2"
            db.execute(add, (name, count))


def _json(value: object) -> str:
    return encode(value).decode()
