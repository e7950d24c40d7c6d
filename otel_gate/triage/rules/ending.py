"""The rule for a span that closes while its run's last model call has only asked for tools."""

from otel_gate.model.decision import ALARM, UNDECIDED, Decision
from otel_gate.triage.case import Case

_CUT_SHORT = Decision(
    "UNCERTAIN", "no_answer", "the run stopped in the middle of its tool calls, with no answer", ALARM
)
_ENDED_ON_A_TOOL = Decision("UNCERTAIN", "no_answer", "the run ended on a tool call, with no answer", UNDECIDED.risk)


def no_answer(case: Case) -> Decision | None:
    loop = case.run.loop
    return _CUT_SHORT if loop and loop.was_cut_short(case.step.span) else _ENDED_ON_A_TOOL
