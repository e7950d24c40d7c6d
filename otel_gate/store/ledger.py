"""Money. Each account is running totals, noted down from time to time; a window's sum is a total less a note.

The whole queue has an account, and so has each service. A worker that serves the whole queue spends from the pool,
and each service is taken to have paid for that in proportion to its production cost, or more if the other services
have too little left. So however workers of both kinds are mixed, together they stay under the cap. A backlog has no
part in the pool and no window: it may spend its share of its own production cost whenever it is judged.
"""

from collections.abc import Collection

from msgspec import Struct

from otel_gate.store.backend import Transaction
from otel_gate.store.backlogs import is_backlog

LEDGER_DAYS = 35
MAX_CHARGE = 1e6  # one absurd cost must not swamp the precision of the running total
WHOLE = "ledger"

_NOTED = ("production", "spent", "pooled_spent", "tokens", "calls")
_ROUNDED_UP = ("spent", "pooled_spent")


class Balance(Struct):
    """The ledger over a window, in USD."""

    production: float = 0.0
    spent: float = 0.0
    reserved: float = 0.0
    production_ever: float = 0.0

    def remaining(self, budget: float) -> float:
        return max(0.0, budget * self.production - self.spent - self.reserved)


class Books:
    """The ledger within one transaction."""

    def __init__(self, tx: Transaction, window_seconds: float, budget: float) -> None:
        self._tx, self._window, self._budget = tx, window_seconds, budget
        self._grain = min(60.0, window_seconds / 100)
        self._noted: set[str] = set()

    def produce(self, service: str, usd: float) -> None:
        for account in _accounts_of(service):
            self._add(account, "production", usd)

    def demand(self, service: str, tokens: int, calls: int) -> None:
        """Note what judging all that has arrived would take."""
        for account in _accounts_of(service):
            self._add(account, "tokens", tokens)
            self._add(account, "calls", calls)

    def demanded(self, services: Collection[str] | None) -> tuple[float, float]:
        """The tokens and the calls that have arrived in the window."""
        accounts = [self._in_window(each) for each in ([WHOLE] if services is None else map(account_of, services))]
        return sum(each["tokens"] for each in accounts), sum(each["calls"] for each in accounts)

    def spend(self, service: str, pooled: bool, *, spent: float = 0.0, reserved: float = 0.0) -> None:
        for field, usd in (("spent", spent), ("reserved", reserved)):
            if is_backlog(service):
                self._add(account_of(service), field, usd)
                continue
            self._add(WHOLE, field, usd)
            self._add(WHOLE, f"pooled_{field}", usd * pooled)
            self._add(account_of(service), field, usd * (not pooled))

    def balance(self, services: Collection[str] | None) -> Balance:
        """At the window's far edge, production is rounded down and spending up."""
        if services and all(map(is_backlog, services)):
            totals = self._tx.counters([account_of(service) for service in services])
            produced, paid, held = (sum(t.get(f, 0.0) for t in totals) for f in ("production", "spent", "reserved"))
            return Balance(produced, paid, round(held, 12), produced)
        whole = self._in_window(WHOLE)
        if services is None:
            return Balance(whole["production"], whole["spent"], whole["reserved"], whole["ever"])
        accounts = [self._in_window(account_of(service)) for service in services]
        own = {field: sum(account[field] for account in accounts) for field in whole}
        share = self._share_of_pool(own, whole)
        spent, reserved = (own[field] + share * whole[f"pooled_{field}"] for field in ("spent", "reserved"))
        return Balance(own["production"], spent, reserved, own["ever"])

    def forget_before(self, trusted_now: float, services: Collection[str]) -> None:
        for index in map(notes_of, [WHOLE, *map(account_of, services)]):
            for _, old in self._tx.range([index], 1000, high=trusted_now - LEDGER_DAYS * 86400):
                self._tx.entries[index, old] = None

    def _share_of_pool(self, own: dict[str, float], whole: dict[str, float]) -> float:
        pooled = whole["pooled_spent"] + whole["pooled_reserved"]
        if pooled <= 0 or whole["production"] <= 0:
            return 0.0
        others = {field: whole[field] - own[field] for field in whole}
        others_have = self._budget * others["production"] - (others["spent"] + others["reserved"] - pooled)
        return min(1.0, max(own["production"] / whole["production"], 1 - others_have / pooled))

    def _add(self, account: str, field: str, usd: float) -> None:
        if not usd:
            return
        tx = self._tx
        if account not in self._noted and field in _NOTED:
            self._noted.add(account)
            if not tx.range([notes_of(account)], 1, tx.now - self._grain, tx.now):
                [totals] = tx.counters([account])
                tx.entries[notes_of(account), note(tx.now, *(totals.get(name, 0.0) for name in _NOTED))] = tx.now
        tx.additions[account, field] += usd

    def _in_window(self, account: str) -> dict[str, float]:
        [totals] = self._tx.counters([account])
        since = self._tx.now - self._window
        # Adding and taking away the same reservations leaves a trace of rounding.
        sums = {field: round(totals.get(field, 0.0), 12) for field in ("reserved", "pooled_reserved")}
        for start, fields in ((since, _NOTED), (since - self._grain, _ROUNDED_UP)):
            first = self._tx.range([notes_of(account)], 1, start)
            noted = dict(zip(_NOTED, map(float, first[0][1].split()[1:]), strict=True)) if first else totals
            sums |= {field: totals.get(field, 0.0) - noted.get(field, 0.0) for field in fields}
        return sums | {"ever": totals.get("production", 0.0)}


def account_of(service: str) -> str:
    return f"{WHOLE}/{service}"


def notes_of(account: str) -> str:
    return f"notes/{account}"


def note(at: float, *totals: float) -> str:
    """The totals are in the order of _NOTED, and those that are left off are zero."""
    return " ".join(map(repr, (at, *totals, *[0.0] * (len(_NOTED) - len(totals)))))


def _accounts_of(service: str) -> list[str]:
    return [account_of(service)] if is_backlog(service) else [WHOLE, account_of(service)]
