"""Whose turn it is to send a service's messages about problems, and how many may go now."""

from collections.abc import Iterable

from otel_gate.model.problem import Problem
from otel_gate.store import problems
from otel_gate.store.database import Table, Transaction
from otel_gate.store.scope import OWN_SERVICE

BURST, SECONDS_A_MESSAGE = 10, 300  # a service may send so many at once, and earns another in this time
HOLD_SECONDS = 120  # after which a worker that has died loses its turn

_NOTICES = Table("notices", "service", "held_until earned_by", existing="keep")


def services_due(tx: Transaction) -> list[str]:
    """Those with news, if nobody is sending it and a message may go."""
    select = f"""SELECT DISTINCT service FROM problems WHERE news <> '' AND {OWN_SERVICE} AND service NOT IN (
        SELECT service FROM notices WHERE held_until > :now OR earned_by > :now + :slack) ORDER BY 1"""
    return tx.column(select, slack=float((BURST - 1) * SECONDS_A_MESSAGE))


def take_turn(tx: Transaction, service: str) -> tuple[int, list[Problem]]:
    """How many messages may go, and the open problems with news. With none of those, no turn was taken."""
    known = problems.read_to_change(tx).values()
    news = [each for each in known if each.service == service and each.news and each.state == "open"]
    if not news or service not in services_due(tx):
        return 0, []
    tx.insert(_NOTICES, [(service, 0.0, 0.0)])
    _hold(tx, service, tx.now + HOLD_SECONDS)
    [earned_by] = tx.row("SELECT earned_by FROM notices WHERE service = :service", service=service)
    return max(1, int(BURST - max(0.0, earned_by - tx.now) / SECONDS_A_MESSAGE)), news


def record(tx: Transaction, service: str, told: Iterable[Problem]) -> None:
    """One message has been sent. A problem that has reopened meanwhile keeps its news."""
    known = problems.read_to_change(tx)
    same = [now for each in told if ((now := known[each.id]).news, now.fixed_at) == (each.news, each.fixed_at)]
    for each in same:
        each.news = ""
    problems.save(tx, same)
    update = """UPDATE notices SET earned_by = CASE WHEN earned_by > :now THEN earned_by ELSE :now END + :seconds
        WHERE service = :service"""
    tx.run(update, service=service, seconds=float(SECONDS_A_MESSAGE))


def end_turn(tx: Transaction, service: str) -> None:
    _hold(tx, service, 0.0)


def _hold(tx: Transaction, service: str, until: float) -> None:
    tx.run("UPDATE notices SET held_until = :until WHERE service = :service", service=service, until=until)
