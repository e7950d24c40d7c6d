"""The one owner of run state."""

from otel_gate.conversations import nesting
from otel_gate.conversations.hints import Hints
from otel_gate.conversations.repeats import Repeats
from otel_gate.conversations.runs import Run, Runs
from otel_gate.conversations.twins import Twins
from otel_gate.model.decision import Verdict
from otel_gate.model.step import Step


class Memory:
    """Hashes, names and times, in maps of bounded size. It takes no lock, as it runs on the host's threads."""

    def __init__(self) -> None:
        self.runs = Runs()
        self.repeats = Repeats()
        self._twins = Twins()
        self._hints = Hints()

    def new_batch(self) -> None:
        """Spans may be missing between those that came before and those that come next."""
        self.repeats.batch += 1

    def place(self, step: Step, run: Run) -> nesting.Placed | None:
        return nesting.place(self._hints.apply(step, run), run, self._twins)

    def note_verdict(self, step: Step, run: Run, verdict: Verdict) -> None:
        """A failure marks every span that it escapes through, until the model gets to carry on."""
        if verdict == "BAD":
            run.failure_at = max(run.failure_at, step.span.end)
        elif step.kind == "model":
            run.failure_at = -1
