"""What the judge may still spend.

A worker that serves the whole queue spends from the pool, and each service is taken to have paid for that in
proportion to its production cost, or more if the other services have too little left. So however workers of both
kinds are mixed, together they stay under the cap. A backlog has no part in the pool and no window: it may spend its
share of its own production cost whenever it is judged.
"""

from typing import NamedTuple

from msgspec import Struct

from otel_gate.store.database import Transaction
from otel_gate.store.scope import IN_SCOPE, OWN_SERVICE

MAX_CHARGE = 1e6  # one absurd cost must not swamp the precision of the sums
ROUNDING = 1e-9  # sums of floats must not keep the last call that fits from running

_PRODUCED = "CASE WHEN at >= :since THEN production ELSE 0 END"
_SUMS = f"""SELECT {OWN_SERVICE}, sum({_PRODUCED}), sum(spent), sum(pooled), 0, 0 FROM costs
        WHERE at >= :since - :grain AND backlog IN :backlogs GROUP BY service
    UNION ALL SELECT {OWN_SERVICE}, 0, 0, 0, CASE WHEN pooled THEN 0 ELSE usd END, CASE WHEN pooled THEN usd ELSE 0 END
        FROM leases WHERE backlog IN :backlogs"""


class Balance(Struct):
    """The ledger over a window, in USD."""

    production: float = 0.0
    spent: float = 0.0
    reserved: float = 0.0

    def remaining(self, budget: float) -> float:
        return max(0.0, budget * self.production - self.spent - self.reserved)


class _Amounts(NamedTuple):
    production: float = 0.0
    spent: float = 0.0
    pool_spent: float = 0.0
    reserved: float = 0.0
    pool_reserved: float = 0.0


def grain_of(window_seconds: float) -> float:
    return min(60.0, window_seconds / 100)


def balance(tx: Transaction, window_seconds: float, budget: float) -> Balance:
    """Of either live services or backlogs. At the window's far edge, production is rounded down and spending up."""
    rows = tx.rows(_SUMS, since=since(tx, window_seconds), grain=grain_of(window_seconds))
    own, others = (
        _Amounts(*map(sum, zip(*[row[1:] for row in rows if row[0] == is_own], strict=True)))
        for is_own in (True, False)
    )
    pool_spent, pool_reserved = own.pool_spent + others.pool_spent, own.pool_reserved + others.pool_reserved
    share, production = 1.0, own.production + others.production
    if (pool := pool_spent + pool_reserved) > 0 and not tx.parameters["every_service"]:
        others_have = budget * others.production - others.spent - others.reserved
        share = min(1.0, max(own.production / production, 1 - others_have / pool)) if production > 0 else 0.0
    return Balance(float(own.production), own.spent + share * pool_spent, own.reserved + share * pool_reserved)


def demand(tx: Transaction, window_seconds: float) -> tuple[float, float]:
    """The tokens and the calls that it would take to judge all that has arrived in the window."""
    select = f"SELECT sum(tokens), sum(calls) FROM costs WHERE at >= :since AND {IN_SCOPE}"
    tokens, calls = tx.row(select, since=since(tx, window_seconds))
    return tokens or 0.0, calls or 0.0


def has_production(tx: Transaction) -> bool:
    """In or out of the window."""
    return bool(tx.rows(f"SELECT 1 FROM costs WHERE production > 0 AND {IN_SCOPE} LIMIT 1"))


def since(tx: Transaction, window_seconds: float) -> float:
    return 0.0 if tx.parameters["backlogs"] == [True] else tx.now - window_seconds
