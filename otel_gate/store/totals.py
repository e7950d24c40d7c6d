"""The sums that outlive conversations: costs, daily totals and counts of events.

The daily totals are by version and verdict. Among OK steps, the jobs are those that were audited. The sums over the
conversations that were drawn at random are weighted by 1 / chance, and include the squares that a variance needs.
"""

from collections import Counter, defaultdict

from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.store.database import Table, Transaction
from otel_gate.store.scope import IN_SCOPE

DAY = 86400
KEPT_DAYS = 90  # from a day's last change
LEDGER_DAYS = 35
AMOUNTS = ("production", "spent", "pooled", "tokens", "calls", "writing")
SUMS = ("steps", "cleared", "jobs", "answered", "failed", "failed2", "drawn", "drawn_jobs", "n", "y", "nn", "ny", "yy")

COSTS = Table("costs", "at service backlog origin", " ".join(AMOUNTS), existing="add")
DAILY = Table("daily_totals", "service backlog day version verdict origin changed", " ".join(SUMS), existing="add")
EVENTS = Table("events", "service backlog subject name origin", "count", existing="add")

Account = tuple[str, bool]  # a service, and whether this is its backlog
DailySums = dict[tuple[int, str, str], dict[str, float]]  # by day, version and verdict, and then by name

_OLDEST_DAYS = 3650


class Totals:
    """What one transaction adds. Every writer wants these rows, so they are written last, and in one order."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx
        self.costs = defaultdict[Account, dict[str, float]](lambda: dict.fromkeys(AMOUNTS, 0.0))
        self.daily = defaultdict[tuple[str, bool, int, str, str], dict[str, float]](lambda: dict.fromkeys(SUMS, 0.0))
        self._events = Counter[tuple[str, bool, str, str]]()

    def count(self, account: Account, subject: str, name: str = "", count: int = 1) -> None:
        self._events[*account, subject, name] += count

    def add_change(self, conversation: Conversation, before: DailySums, after: DailySums) -> None:
        for sign, sums in ((-1, before), (1, after)) if before != after else ():
            for group, amounts in sums.items():
                total = self.daily[conversation.service, conversation.backlog, *group]
                for name, amount in amounts.items():
                    total[name] += sign * amount

    def flush(self, grain: float) -> None:
        """Costs that are less than `grain` seconds apart may share a row."""
        tx, today, at = self._tx, int(self._tx.now // DAY), self._tx.now // grain * grain
        costs = sorted((key, list(each.values())) for key, each in self.costs.items() if any(each.values()))
        tx.insert(COSTS, [(0.0 if backlog else at, name, backlog, "", *usd) for (name, backlog), usd in costs])
        tx.insert(DAILY, [(*key, "", today, *self.daily[key].values()) for key in sorted(self.daily)])
        tx.insert(EVENTS, [(*key, "", count) for key, count in sorted(self._events.items()) if count])


def day_of(span_time: float, arrival: float) -> int:
    """A step belongs to the day of its span, unless that span has no credible time."""
    return int((span_time if arrival - _OLDEST_DAYS * DAY < span_time < arrival + DAY else arrival) // DAY)


def sums_of(conversation: Conversation) -> DailySums:
    """What its jobs and labels add. The counts of all steps are added as they arrive."""
    groups: dict[tuple[int, str, str], list[StoredStep]] = {}
    for step in conversation.steps:
        if step.day is not None and (step.label if step.verdict == "BAD" else step.state):
            groups.setdefault((step.day, step.version, step.verdict), []).append(step)
    return {group: _sums(conversation, steps) for group, steps in groups.items()}


def _sums(conversation: Conversation, steps: list[StoredStep]) -> dict[str, float]:
    if steps[0].verdict == "BAD":
        return {"cleared": sum(step.outcome == "pass" for step in steps)}
    sums: dict[str, float] = {"jobs": len(steps)}
    if answered := len([job for job in steps if job.label or (job.result and not job.result.error)]):
        failed = sum(job.outcome == "fail" for job in steps)
        sums |= {"answered": answered, "failed": failed, "failed2": failed**2}
        if conversation.drawn:
            n, y = answered / conversation.chance, failed / conversation.chance
            sums |= {"drawn": 1, "drawn_jobs": answered, "n": n, "y": y, "nn": n * n, "ny": n * y, "yy": y * y}
    return sums


def read_daily(tx: Transaction) -> list[tuple[Account, int, str, str, dict[str, float]]]:
    """The sums of each account, day, version and verdict."""
    keys, sums = "service, backlog, day, version, verdict", ", ".join(f"sum({name})" for name in SUMS)
    rows = tx.rows(f"SELECT {keys}, {sums} FROM daily_totals WHERE {IN_SCOPE} GROUP BY {keys}")
    return [((row[0], bool(row[1])), row[2], row[3], row[4], dict(zip(SUMS, row[5:], strict=True))) for row in rows]


def read_events(tx: Transaction) -> defaultdict[str, dict[str, int]]:
    """By subject and name."""
    events = defaultdict[str, dict[str, int]](dict)
    select = f"SELECT subject, name, sum(count) FROM events WHERE {IN_SCOPE} GROUP BY subject, name"
    for subject, name, count in sorted(tx.rows(select)):
        if count:  # a correction can take it back to nothing
            events[subject][name] = int(count)
    return events


def forget_before(tx: Transaction, trusted_now: float) -> None:
    tx.run("DELETE FROM costs WHERE at > 0 AND at < :oldest", oldest=trusted_now - LEDGER_DAYS * DAY)
    tx.run(
        """DELETE FROM daily_totals WHERE changed <= :oldest AND NOT EXISTS (
            SELECT 1 FROM daily_totals later WHERE later.changed > :oldest AND later.day = daily_totals.day
                AND later.service = daily_totals.service AND later.backlog = daily_totals.backlog)""",
        oldest=int(trusted_now // DAY) - KEPT_DAYS,
    )
