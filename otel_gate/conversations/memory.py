"""The one owner of run state."""

from collections.abc import Callable

from otel_gate.conversations import nesting
from otel_gate.conversations.duplicate_spans import DuplicateSpans
from otel_gate.conversations.hints import Hints
from otel_gate.conversations.open import OpenConversation, OpenConversations
from otel_gate.conversations.repeats import Repeats
from otel_gate.conversations.runs import Run, Runs
from otel_gate.conversations.traces import Traces
from otel_gate.model.decision import Decision, Triaged, Verdict
from otel_gate.model.recent import Recent
from otel_gate.model.step import Step

MAX_REMEMBERED_SPANS = 200_000
OPEN_BYTES = 10_000_000
STANDALONE_OPEN_BYTES = 60_000_000  # outside a user's service, where the texts are kept too


class Memory:
    """Everything here has a bounded size.

    `open` is for one thread at a time. The rest holds only hashes, names and times, and takes no lock, as it runs
    on the host's threads.
    """

    def __init__(self, on_close: Callable[[OpenConversation], None], expect_resends: bool, roomy: bool) -> None:
        self.runs = Runs()
        self.repeats = Repeats()
        self.traces = Traces()
        self.open = OpenConversations(on_close, STANDALONE_OPEN_BYTES if roomy else OPEN_BYTES)
        self._duplicates = DuplicateSpans()
        self._hints = Hints()
        self._expect_resends = expect_resends
        self._decided: Recent[int, tuple[Decision, bool, bool] | None] = Recent(MAX_REMEMBERED_SPANS)

    def once(self, step: Step, decide: Callable[[Step], Triaged | None]) -> Triaged | None:
        """A span that is sent again gets the decision that it had, and changes no run."""
        if not self._expect_resends:
            return decide(step)
        key = hash((step.span.trace_id, step.span.span_id))
        if key not in self._decided:
            triaged = decide(step)
            self._decided.put(key, (triaged.decision, triaged.billed, triaged.is_duplicate) if triaged else None)
            return triaged
        if (before := self._decided[key]) is None:
            return None
        if before[0].rule == "no_answer":
            return Triaged(step, *before, resent=True)
        whole = step.read_as_model(step.span) if step.kind == "wrapper" else None
        return Triaged(whole or step, *before, resent=True)

    def new_batch(self) -> None:
        """Spans may be missing between those that came before and those that come next."""
        self.repeats.batch += 1

    def place(self, step: Step, run: Run) -> nesting.PlacedStep | None:
        return nesting.place(self._hints.apply(step, run), run, self._duplicates)

    def note_verdict(self, step: Step, run: Run, verdict: Verdict) -> None:
        """A failure marks every span that it escapes through, until the model gets to carry on."""
        if verdict == "BAD":
            run.failure_at = max(run.failure_at, step.span.end)
        elif step.kind == "model":
            run.failure_at = -1
