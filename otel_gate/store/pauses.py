"""How long a conversation must be quiet to count as over, by the pauses that its service's conversations have had."""

import math
from typing import Any, NamedTuple

from otel_gate.conversations.transcript import is_full
from otel_gate.model.conversation import Conversation
from otel_gate.settings import Settings
from otel_gate.store.database import Transaction
from otel_gate.store.scope import IN_SCOPE
from otel_gate.store.totals import DAY

FIRST_WAIT_SECONDS = 120.0
SHORTEST_WAIT_SECONDS = 15.0  # exporters send every five seconds
LONGEST_WAIT_SECONDS = 780  # under a fixed wait, a conversation that never pauses counts as quiet after this
COVERED_SHARE, MARGIN = 0.9, 1.5  # of the conversations, whose longest pause the wait outlasts by this factor
SAMPLE_SIZE = 100
# Until this many conversations are this old, the long pauses may simply not have ended yet.
ENOUGH_CONVERSATIONS, ENOUGH_SECONDS = 10, 600.0
REFRESH_SECONDS = 30.0

_SERVICES = f"SELECT service, retention FROM services WHERE {IN_SCOPE} AND NOT backlog"
# Keys are hashes, so this is a random sample. In a busy service, the newest would all be too young to have paused.
_LONGEST_PAUSES = """SELECT max(pause), min(created) FROM (
        SELECT conversation, created, created - lag(created) OVER (PARTITION BY conversation ORDER BY created) AS pause
        FROM steps WHERE conversation IN (
            SELECT id FROM conversations WHERE service = :service AND updated > created AND NOT closed AND NOT backlog
            ORDER BY key LIMIT :size)
    ) AS pauses WHERE pause > 0 AND pause < :longest GROUP BY conversation"""

Condition = tuple[str, dict[str, Any]]  # SQL on a conversation, and its parameters


class Wait(NamedTuple):
    """One service's, in seconds."""

    quiet: float
    longest: float  # the production cost that pays for the call must still be in the budget's window
    deadline: float  # for a job whose conversation never pauses, well before it expires


def ready_after(seconds: float) -> Condition:
    """For a wait that is fixed."""
    is_late = f"unranked_since + {LONGEST_WAIT_SECONDS} <= :now - :wait"
    return f"quiet_since <= 0 OR alarms > 0 OR quiet_since <= :now - :wait OR {is_late}", {"wait": float(seconds)}


class Pauses:
    """Remembers each service's wait for a short while."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._default = self._first_wait(settings.retention_days * DAY)
        self._waits: dict[str, Wait] = {}
        self._read_at = -math.inf

    def ready(self, tx: Transaction) -> Condition:
        """A last reading is unavoidable, so only one other fits within twice its cost.

        A conversation that has had that one must therefore stay quiet for longer than it has lasted.
        """
        self._refresh(tx)
        parameters: dict[str, Any] = {}

        def is_ready(name: str, wait: Wait) -> str:
            parameters.update({f"{field}_{name}": float(value) for field, value in wait._asdict().items()})
            return f"""quiet_since <= :now - :longest_{name} OR unranked_since <= :now - :deadline_{name}
                OR :now - quiet_since >= :quiet_{name}
                    + CASE WHEN done > 0 THEN :quiet_{name} + quiet_since - created ELSE 0 END"""

        cases = [f"WHEN quiet_since <= 0 THEN TRUE WHEN backlog THEN {is_ready('default', self._default)}"]
        for number, (service, wait) in enumerate(self._waits.items()):
            parameters[f"service_{number}"] = service
            cases.append(f"WHEN service = :service_{number} THEN {is_ready(str(number), wait)}")
        return f"CASE {' '.join(cases)} ELSE {is_ready('default', self._default)} END", parameters

    def is_over(self, tx: Transaction, conversation: Conversation) -> bool:
        """A conversation that is full goes on in another part, however quiet this one is."""
        if conversation.closed or conversation.backlog:
            return True
        if (seconds := self._settings.quiet_seconds) is None:
            self._refresh(tx)
            seconds = self._waits.get(conversation.service, self._default).quiet
        return tx.now - conversation.updated >= seconds and not is_full(conversation)

    def _refresh(self, tx: Transaction) -> None:
        if abs(tx.now - self._read_at) >= REFRESH_SECONDS:
            self._waits = {service: self._wait_of(tx, service, seconds) for service, seconds in tx.rows(_SERVICES)}
            self._read_at = tx.now

    def _first_wait(self, retention: float) -> Wait:
        longest = min(self._settings.budget_window_hours * 3600, retention) / 2
        return Wait(min(FIRST_WAIT_SECONDS, longest), longest, retention / 2)

    def _wait_of(self, tx: Transaction, service: str, retention: float) -> Wait:
        first = self._first_wait(retention)
        pauses = sorted(tx.rows(_LONGEST_PAUSES, service=service, size=SAMPLE_SIZE, longest=first.longest))
        if not pauses:
            return first
        is_known = sum(at <= tx.now - ENOUGH_SECONDS for _, at in pauses) >= ENOUGH_CONVERSATIONS
        usual = MARGIN * pauses[int(COVERED_SHARE * len(pauses))][0]
        quiet = max(usual, SHORTEST_WAIT_SECONDS if is_known else first.quiet)
        return first._replace(quiet=min(quiet, first.longest))
