"""An end user's or another tool's hint about a conversation. It moves it up the line, and decides nothing."""

from msgspec import Struct

EVALUATION_EVENT = "gen_ai.evaluation.result"
USER_FEEDBACK = "user_feedback"  # the name of what `otel_gate.feedback` gives
LONGEST_TEXT = 2_000  # characters, in a note as it is stored


class Feedback(Struct, frozen=True, gc=False):
    """The conversation is found by whichever ids it has."""

    id: str  # the same in a resend
    service: str
    conversation_id: str = ""
    trace_id: str = ""
    span_id: str = ""
    response_id: str = ""
    name: str = ""  # of what was evaluated
    label: str = ""
    score: float | None = None
    note: str = ""
    is_negative: bool = False
