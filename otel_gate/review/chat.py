"""A conversation as a reviewer sees it: a row of the list, a chat, and the steps that need a look."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from otel_gate.evidence.reading import messages_by_thread, messages_of, shortened, start_of
from otel_gate.model.batch import Message
from otel_gate.model.conversation import Conversation, StoredStep, Texts
from otel_gate.store.problem_counts import StepProblem
from otel_gate.store.search import Filter

_TITLE, _EXCERPT = 140, 180  # characters
_MOST_RESULTS = 3  # beside a finding

Problems = dict[str, list[StepProblem]]  # of one conversation, by step


class ChatTurn(NamedTuple):
    messages: list[Message]
    step: StoredStep | None
    agent: str  # a heading, where another agent takes over or another thread begins
    results: list[Message]  # the latest before it in its thread, by which to check it


class ConversationRow(NamedTuple):
    title: str
    step: StoredStep  # the one most worth a look
    problem: StepProblem | None  # of that step
    excerpt: str


def turns_of(conversation: Conversation, texts: Texts) -> Iterator[ChatTurn]:
    """Each step's messages together."""
    threads = list(messages_by_thread(conversation, texts))
    messages = [message for thread in threads for message in thread]
    steps = {step.id: step for step in conversation.steps}
    last = {message.line.step: place for place, message in enumerate(messages)}
    agent, starts, results = "", {id(messages[0]) for messages in threads[1:] if messages}, list[Message]()
    for _, group in groupby(enumerate(messages), key=lambda each: each[1].line.step or each[0]):
        places, own = zip(*group, strict=True)
        line, begins = own[0].line, id(own[0]) in starts
        ends = bool(line.step) and last[line.step] == places[-1]
        takes_over = (len(conversation.agents) > 1 or not line.step) and line.agent not in ("", agent)
        agent, results = line.agent or agent, [] if begins else results
        heading = " · ".join(filter(None, ["Another thread" * begins, agent * takes_over]))
        yield ChatTurn(list(own), steps.get(line.step) if ends else None, heading, results)
        results = [*results, *(each for each in own if each.line.role == "result")][-_MOST_RESULTS:]
    yield from (ChatTurn([], step, "", []) for step in conversation.listed_steps if step.id not in last)


def summary_of(conversation: Conversation, texts: Texts, wanted: Filter, problems: Problems) -> ConversationRow:
    messages, step = messages_of(conversation, texts), first_to_see(conversation.listed_steps, wanted, problems)
    problem = max(problems.get(step.id, ()), key=lambda each: each.id == wanted.problem, default=None)
    excerpt = _around(max(wanted.text.split(), key=len, default=""), messages) or start_of(messages, step.id, _EXCERPT)
    return ConversationRow(title_of(conversation, messages), step, problem, excerpt)


def first_to_see(steps: list[StoredStep], wanted: Filter, problems: Problems) -> StoredStep:
    """What the filters asked for, and then where a mistake of the agent's began."""

    def worth(step: StoredStep) -> tuple[float, ...]:
        own = [each for each in problems.get(step.id, ()) if step.outcome != "pass"]
        is_mistake = any(each.counts and each.kind != "tool_error" for each in own)
        is_wanted, is_flagged = any(each.id == wanted.problem for each in own), _is_flagged(step, problems)
        is_serious, risk = step.harm == "serious", 0.0 if is_flagged else step.risk
        return is_wanted, wanted.describes(step), is_mistake, is_flagged, is_serious, step.outcome != "pass", risk

    return max(steps, key=worth)


def title_of(conversation: Conversation, messages: list[Message]) -> str:
    said = (message.text for role in ("user", "assistant") for message in messages if message.line.role == role)
    return shortened(next(said, ""), _TITLE) or f"Conversation {shortened(conversation.id, _TITLE)}"


def to_review(conversation: Conversation, problems: Problems) -> list[StoredStep]:
    """The unlabelled steps that were flagged or, if none was, that nobody has judged. In the order of the chat."""
    ignored = {id for id, own in problems.items() if all(each.state == "ignored" for each in own)}
    findings = [each for step in conversation.steps if step.id in ignored for each in step.judge_findings]
    ignored |= {id for each in findings for id in each.later} - problems.keys()
    steps = [step for step in conversation.steps_in_order() if step.is_listed and step.id not in ignored]
    flagged = [step for step in steps if _is_flagged(step, problems)]
    return [step for step in flagged or [each for each in steps if each.state and not each.result] if not step.label]


def answers_of(step: StoredStep) -> Iterator[tuple[str, Any]]:
    """The answers to the user's own questions. The default rubric's are shown as the outcome, kind and severity."""
    for name, answer in step.result.answers.items() if step.result else ():
        if name not in ("sound", "fault", "severity"):
            yes_or_no = "yes" if answer.get("noul", 0) > 0.5 else "no"
            level = answer.get("legend", {}).get(str(answer.get("level")), answer.get("level", yes_or_no))
            yield name, answer.get("choice", level)


def _is_flagged(step: StoredStep, problems: Problems) -> bool:
    own = [each for each in problems.get(step.id, ()) if not each.is_suspected]
    if own:
        return any(each.counts for each in own)
    return step.verdict == "BAD" or (step.result.outcome != "pass" if step.result else step.is_alarm)


def _around(needle: str, messages: list[Message]) -> str:
    for message in messages if needle else ():
        if message.line.role != "instructions" and (place := message.text.lower().find(needle.lower())) >= 0:
            start = max(0, place - _EXCERPT // 4)
            return "…" * bool(start) + shortened(message.text[start:], _EXCERPT)
    return ""
