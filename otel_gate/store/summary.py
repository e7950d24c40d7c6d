"""The columns of a conversation that follow from its steps, and by which it is ranked, listed, expired and shed."""

from msgspec import Struct
from msgspec.structs import astuple, replace

from otel_gate.model.conversation import ALARM_RISK, SAMPLE_SHARE, Conversation, State, StoredStep
from otel_gate.store.database import Row

GRADES = {"fail": range(4), "needs-review": range(4, 5), "waiting": range(5, 15), "pass": range(15, 16)}
COLUMN_OF = {state: state.replace("-", "_") for state in State}  # that counts the jobs in it

_FRONT = -1000  # of the line, past any worth
_RISKS = (ALARM_RISK, 0.5, 0.35, 0.25, 0.15, 0.1, 0.05, 0.025, 0.01)


class Summary(Struct, gc=False):
    """New steps can be added to it without reading the others."""

    listed: int = 0
    queued: int = 0
    leased: int = 0
    done: int = 0
    over_budget: int = 0
    set_aside: int = 0
    labels: int = 0
    faults: int = 0
    serious: int = 0
    unsure: int = 0
    alarms: int = 0  # among the queued jobs
    flagged: int = 0  # alarms, faults and other steps with findings
    risk: float | None = None  # the highest among the jobs with no answer
    waiting_since: float | None = None
    oldest: float | None = None  # its next step or message to expire is counted from this time
    newest: float = 0.0  # and its last listed step from this
    rules: str = ""  # of its listed steps

    @property
    def unjudged(self) -> int:
        return self.queued + self.over_budget + self.set_aside

    def plus(self, steps: list[StoredStep]) -> "Summary":
        total = replace(self)
        if times := [step.text_since if step.saw else step.kept_since for step in steps if not step.label]:
            total.oldest = min(times if self.oldest is None else [self.oldest, *times])
        if listed := [step for step in steps if step.is_listed]:
            total.listed += len(listed)
            total.rules = " ".join(sorted({step.rule for step in listed}.union(self.rules.split())))
            for step in listed:
                total._add(step)
        return total

    @property
    def grade(self) -> int:
        """Worst first: a serious fault, and then more faults. Waiting conversations go by their highest risk."""
        if self.faults:
            return 0 if self.serious else 4 - min(self.faults, 3)
        if self.unsure or self.risk is None:
            return GRADES["needs-review" if self.unsure else "pass"][0]
        return GRADES["waiting"][sum([self.risk < risk for risk in _RISKS])]

    def _add(self, step: StoredStep) -> None:
        state, outcome = step.state, step.outcome
        self.newest = max(self.newest, step.kept_since)
        self.flagged += step.is_alarm or step.is_fault or bool(step.findings)
        if state:
            setattr(self, column := COLUMN_OF[state], getattr(self, column) + 1)
            if column in ("queued", "over_budget"):
                self.waiting_since = min(self.waiting_since or step.created, step.created)
                self.alarms += step.risk >= ALARM_RISK and column == "queued"
            if outcome is None:
                self.risk = max(self.risk or 0.0, step.risk)
        if outcome or step.verdict == "BAD":
            self.labels += step.label is not None
            self.unsure += outcome == "needs-review"
            self.faults += step.is_fault
            self.serious += step.is_fault and step.harm == "serious"


COLUMNS = " ".join([*Summary.__struct_fields__, "tokens quiet_since priority grade last_active shed_as"])


def values_of(conversation: Conversation, summary: Summary) -> Row:
    """A conversation with queued jobs has either `quiet_since` or, once a worker has ranked it, a `priority`.

    It need not wait if `quiet_since` is 0 or less. See pauses.py for the others.
    """
    quiet_since = priority = None
    if summary.queued and not conversation.lease:
        if conversation.worth is not None:
            priority = conversation.sample_hash + _FRONT if conversation.drawn else -conversation.worth
        elif summary.alarms and not summary.done:
            quiet_since = -1.0  # ahead even of many closed traces
        else:
            quiet_since = conversation.updated if conversation.unranked_since else 0.0
    sorting = quiet_since, priority, summary.grade, conversation.last_active, _shed_as(conversation, summary)
    return *astuple(summary), conversation.tokens, *sorting


def outcome_of(grade: int) -> str:
    return next(outcome for outcome, grades in GRADES.items() if grade in grades)


def _shed_as(conversation: Conversation, summary: Summary) -> str:
    if summary.labels:
        return "labelled"
    if summary.done or not summary.unjudged:
        return "settled"
    may_be_drawn = not conversation.chance and conversation.sample_hash < SAMPLE_SHARE
    return "sample" if conversation.drawn or may_be_drawn else "unjudged"
