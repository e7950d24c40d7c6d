"""The money for calls that group findings and draft patterns. It is part of the one budget, and at most a tenth."""

from otel_gate.store import budget
from otel_gate.store.database import Transaction
from otel_gate.store.scope import IN_SCOPE

SHARE = 0.1
_KEY = "problems of "  # and a service, in place of a conversation's key


def key_of(service: str) -> str:
    """A service has one such lease, so only one worker at a time writes about it."""
    return _KEY + service


def is_writing(key: str) -> bool:
    return key.startswith(_KEY)


def left(tx: Transaction, window_seconds: float, allowance: float) -> float:
    """Of the tenth."""
    used = f"""SELECT sum(writing) FROM costs WHERE at >= :since AND {IN_SCOPE}
        UNION ALL SELECT sum(usd) FROM leases WHERE substr(key, 1, {len(_KEY)}) = '{_KEY}' AND {IN_SCOPE}"""
    since = budget.since(tx, window_seconds) - budget.grain_of(window_seconds)
    return max(0.0, SHARE * allowance - sum(usd or 0.0 for usd in tx.column(used, since=since)))
