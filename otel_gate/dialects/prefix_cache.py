"""The histories that were read last. A model's next one is mostly the same text with a few more messages at its end."""

from bisect import bisect
from itertools import accumulate

from otel_gate.model.step import Turn

MAX_HISTORIES = 64
MAX_CHARACTERS = 1_500_000  # in all
LENGTHS = range(1_000, 500_000)  # a shorter one is as quick to read again, and a longer one may lose its middle


class PrefixCache:
    """Takes no lock, as it runs on the host's threads too. A race can only lose an entry."""

    def __init__(self) -> None:
        self._latest: list[tuple[str, list[Turn]]] = []  # each text has a comma in place of its closing bracket

    def split(self, text: str) -> tuple[list[Turn], str]:
        """The turns of a JSON list's first messages, as far as they are known, and the list of the others."""
        if len(text) in LENGTHS:
            for prefix, turns in self._latest:
                if text.startswith(prefix) and (rest := text[len(prefix) :]).lstrip().startswith("{"):
                    self._latest = [entry for entry in self._latest if entry[0] is not prefix]
                    return list(turns), f"[{rest}"
        return [], text

    def note(self, text: str, turns: list[Turn]) -> None:
        if len(text) in LENGTHS and turns and text[-1] == "]":
            latest = [(f"{text[:-1]},", list(turns)), *self._latest[: MAX_HISTORIES - 1]]
            totals = list(accumulate([len(prefix) for prefix, _ in latest]))
            self._latest = latest[: bisect(totals, MAX_CHARACTERS)]
