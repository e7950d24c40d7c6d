"""Tells a judge that garbles a reply now and then from one that cannot keep to the form, and only wastes money.

A garbled call is held back until enough others have been answered.
"""

from collections import deque

from otel_gate.worker.calls import JudgeCall

RECENT_CALLS = 40
_LEAD = 5  # garbled calls over answered ones, or the reverse, that settles it


class Garbling:
    def __init__(self) -> None:
        self.held: list[JudgeCall] = []
        self.cause: str | None = None  # set once the judge has proved unusable
        self._recent: deque[bool] = deque(maxlen=RECENT_CALLS)

    def after(self, call: JudgeCall) -> list[JudgeCall]:
        """The calls that can be settled now that this one has ended."""
        if call.garbled or call.answered:
            self._recent.append(bool(call.garbled))
        garbled, count = sum(self._recent), len(self._recent)
        if call.garbled:
            self.held.append(call)
            if 2 * garbled - count >= _LEAD and not self.cause:
                self.cause = f"{garbled} of the judge's last {count} replies could not be read ({call.garbled})"
        settled = self.release() if self.cause or count - 2 * garbled >= _LEAD else []
        return settled if call.garbled else [*settled, call]

    def release(self, others_wait: bool = False) -> list[JudgeCall]:
        """`others_wait` for the money that the held calls have reserved, so the judge is still on trial."""
        held, self.held = self.held, []
        is_in_doubt = others_wait and 2 * sum(self._recent) > len(self._recent)
        for call in held if self.cause or is_in_doubt else ():  # its jobs go back in line
            call.results, call.error = [], call.garbled
        return held
