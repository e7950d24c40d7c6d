"""How many conversations have each problem, in one release or period."""

from otel_gate.store.findings import FOUND
from otel_gate.store.queue import Queue
from otel_gate.store.search import Filter


def commonest(queue: Queue, wanted: Filter, limit: int) -> list[tuple[str, int]]:
    """The titles of the open ones. Tools' errors come after the agent's own mistakes."""
    select = f"""WITH {FOUND} SELECT title, count(DISTINCT conversation) FROM found JOIN problems p ON p.id = problem
        WHERE state = 'open' AND is_confirmed + is_trusted > 0 AND at >= :since AND at < :until
            {"AND version = :version" * (wanted.version is not None)}
        GROUP BY p.id ORDER BY kind = 'tool_error', 2 DESC, 1 LIMIT :limit"""
    values = {"since": wanted.since, "until": wanted.until, "version": wanted.version}
    return [(title, count) for title, count in queue.read(lambda tx: tx.rows(select, limit=limit, **values))]
