"""What the gate hands to the store. Storing any of it twice changes nothing."""

from collections.abc import Sequence

from msgspec import Struct

from otel_gate.model.conversation import Line, StoredStep, digest_of
from otel_gate.model.feedback import Feedback
from otel_gate.model.log_record import WaitingRow
from otel_gate.model.secrets import KnownSecrets

RECORD_BYTES = 700  # beside its messages
COUNT_BYTES = 200


class ConversationName(Struct, frozen=True, gc=False):
    """Which conversation: the one with this id within its service or, when `is_trace`, this trace."""

    service: str
    id: str
    is_trace: bool

    @property
    def key(self) -> str:
        return digest_of(self.service, "trace" if self.is_trace else "id", self.id)

    @property
    def backlog_key(self) -> str:
        return digest_of(f"{self.service} (backlog)", "trace" if self.is_trace else "id", self.id)


class Message(Struct, frozen=True, gc=False):
    line: Line
    text: str  # masked


class StepRecord(Struct, frozen=True, gc=False):
    """What one step shows of its conversation. It repeats earlier messages, by reference, so it can stand alone."""

    name: ConversationName
    step: StoredStep
    seen: Sequence[Message] = ()  # what a model was given, or the call that a tool was
    said: Sequence[Message] = ()  # what the step wrote or returned
    at: float = 0.0  # where it belongs in time
    version: str = ""
    agent: str = ""
    model: str = ""
    quotes: Sequence[str] = ()  # the digests of the latest results that this model's prompt repeats
    parent: str = ""  # the id of its span's parent
    secrets: KnownSecrets = ()


class StepCount(Struct, frozen=True, gc=False):
    """One step, for the counts and the ledger."""

    step: str  # its id
    service: str
    usd: float = 0.0  # production cost
    verdict: str = ""  # "" for a duplicate span, which may carry a cost but is not counted
    version: str = ""
    lost: str = ""  # why an UNCERTAIN step has no job
    at: float = 0.0
    jobs: int = 1  # that were lost; more when steps that found no room have been added up
    is_awaited: bool = False  # its content may yet come
    is_late: bool = False  # it has, and this replaces the count that was made without it
    lacks_usage: bool = False  # a model call with neither token counts nor a cost
    conversation: ConversationName | None = None  # as far as the gate knew


class TraceUpdate(Struct, frozen=True, gc=False):
    """A trace's end user has become known. Or it belongs to a conversation or, with no id, its root has closed."""

    service: str
    trace_id: str
    conversation_id: str = ""
    end_user: str = ""

    @property
    def trace(self) -> ConversationName:
        return ConversationName(self.service, self.trace_id, is_trace=True)

    @property
    def home(self) -> ConversationName:
        return (
            ConversationName(self.service, self.conversation_id, is_trace=False) if self.conversation_id else self.trace
        )


class Batch(Struct):
    records: list[StepRecord] = []
    counts: list[StepCount] = []
    updates: list[TraceUpdate] = []
    size: int = 0  # about how many bytes it keeps alive
    backlog: bool = False
    waiting: list[WaitingRow] = []
    joined: list[str] = []  # the ids of the steps whose rows need wait no longer
    feedback: list[Feedback] = []

    def __bool__(self) -> bool:
        return bool(self.records or self.counts or self.updates or self.waiting or self.joined or self.feedback)

    def extend(self, other: "Batch") -> None:
        self.records += other.records
        self.counts += other.counts
        self.updates += other.updates
        self.waiting += other.waiting
        self.joined += other.joined
        self.feedback += other.feedback
        self.size += other.size

    @property
    def jobs(self) -> list[StoredStep]:
        return [record.step for record in self.records if record.step.state is not None]
