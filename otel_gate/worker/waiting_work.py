"""What the queued jobs would take to judge, and what they are worth."""

import math
import time
from collections import Counter
from typing import Self

from otel_gate.store import reports
from otel_gate.store.queue import Queue

STALE_SHARE = 0.005  # of the conversations
STALE_SECONDS = 30.0  # other processes change them too


class WaitingWork:
    """Reading it takes a row for each conversation, so a long line is read again only once it has changed a little."""

    def __init__(self) -> None:
        self.tokens_by_worth = Counter[float]()
        self.tokens = self.jobs = 0
        self.changes = 0  # conversations that have been ranked or leased since it was read
        self._conversations, self._stale_at = 0, 0.0

    def refreshed(self, queue: Queue) -> Self:
        if self.changes >= int(self._conversations * STALE_SHARE) or time.monotonic() >= self._stale_at:
            ranked, unranked = queue.to_judge(lambda tx: (reports.ranked_segments(tx), reports.unranked(tx)))
            self.tokens_by_worth, self.jobs = Counter(), unranked.jobs
            for is_drawn, segments in ranked:
                for segment in segments:
                    self.tokens_by_worth[math.inf if is_drawn else _rounded_down(segment.worth)] += segment.tokens
                    self.jobs += segment.jobs
            self.tokens = self.tokens_by_worth.total() + unranked.tokens
            self._conversations, self.changes = len(ranked) + unranked.conversations, 0
            self._stale_at = time.monotonic() + STALE_SECONDS
        return self


def _rounded_down(worth: float) -> float:
    """To a quarter of a doubling, so that the margin does not move with each call."""
    return float(2 ** (math.floor(4 * math.log2(worth)) / 4)) if worth > 0 else 0.0
