"""Adding what each step shows to its conversation's tree of messages, from which threads.py reads the threads.

A model's reply hangs from the last message that it was given. So a history that continues an earlier one shares its
lines, an edited or regenerated turn is a branch, and a history that continues none is a tree of its own.

Spans come in any order. A reply that a later history shows first is a preview, which gives way to its own step.
Instructions and tools' own spans stand apart from the tree, as where they belong depends on the thread.
"""

from collections.abc import Sequence
from functools import cache
from itertools import takewhile

from msgspec.structs import replace

from otel_gate.conversations.fragments import is_named
from otel_gate.conversations.matching import Path, anchor_of, children_of, path_to, preview_of
from otel_gate.model.batch import ConversationName, StepRecord
from otel_gate.model.conversation import BY_AGENT, Conversation, Line, Origin

MAX_STEPS = 500
MAX_LINES = 6_000
MAX_NAMES = 20  # of agents, and of models

_NO_CONTENT = Line("", "note", back=None)


def begin(name: ConversationName) -> Conversation:
    return Conversation(name.key, name.service, name.id)


def is_full(conversation: Conversation) -> bool:
    return conversation.listed >= MAX_STEPS or len(conversation.lines) >= MAX_LINES


def add(conversation: Conversation, record: StepRecord, now: float = 0.0) -> bool:
    """False when the conversation has this step already, unless its content has only now arrived."""
    lines, step, at = conversation.lines, record.step, record.at
    if own := [index for index, line in enumerate(lines) if line.step == step.id]:
        if not record.said or lines[own[0]].digest:
            return False
        lines[own[0]] = replace(lines[own[0]], step="")
    origin = Origin.of(step.trace_id, record.parent, step.end_user)
    said = [message.line for message in record.said] or [_NO_CONTENT]
    said = [replace(line, at=at, step=step.id, agent=record.agent, origin=origin) for line in said]
    seen = [message.line for message in record.seen]
    if said[0].role == "result":
        _add_result(lines, seen, said)
    else:
        _add_reply(conversation, seen, said, record.quotes)
    if step.is_flagged:
        conversation.steps.append(replace(step, created=now))
        conversation.listed += 1
    _describe(conversation, at, at, record.version, [record.agent], [record.model])
    return True


def absorb(conversation: Conversation, trace: Conversation) -> None:
    """Take in a trace that was recorded apart, before a span named its conversation."""
    lines, known = conversation.lines, {line.step for line in conversation.lines if line.digest}
    by_step: dict[str, list[int]] = {}
    for index, line in enumerate(trace.lines):
        if line.step and line.step not in known:
            by_step.setdefault(line.step, []).append(index)
    apart = {line.digest: line for line in trace.lines if line.back is None and not line.step}
    for own in by_step.values():
        first, *_ = said = [replace(trace.lines[index], message=0) for index in own]
        if first.role == "result":
            _add_result(lines, [apart[first.asked]] if first.asked in apart else [], said)
        else:
            given = [apart[digest] for digest in first.under if digest in apart]
            given += [trace.lines[index] for index in path_to(trace.lines, own[0])[:-1]]
            seen = [replace(line, step="", agent="", under=(), message=0) for line in given]
            _add_reply(conversation, seen, said, [digest for digest in first.under if digest not in apart])
    steps = {step.id: step for step in conversation.steps}
    for step in trace.steps:
        if step.id not in steps or (step.is_listed and not steps[step.id].is_listed):
            steps[step.id], step.end_user = step, step.end_user or trace.end_user
            conversation.listed += step.is_listed
    conversation.steps, conversation.end_user = list(steps.values()), conversation.end_user or trace.end_user
    _describe(conversation, trace.started, trace.ended, trace.version, trace.agents, trace.models)


def _describe(
    conversation: Conversation, started: float, ended: float, version: str, agents: list[str], models: list[str]
) -> None:
    if ended >= conversation.ended:
        conversation.ended, conversation.version = ended, version or conversation.version
    conversation.started = min(conversation.started or started, started)
    for names, known in ((agents, conversation.agents), (models, conversation.models)):
        for name in names:
            if name and name not in known and len(known) < MAX_NAMES:
                known.append(name)


def _add_result(lines: list[Line], call: list[Line], said: list[Line]) -> None:
    _keep_apart(lines, call)
    lines += [replace(line, back=None, asked=call[0].digest if call else line.asked) for line in said]


def _keep_apart(lines: list[Line], wanted: Sequence[Line]) -> None:
    """Instructions, and a call as its tool was given it, are kept once however many steps refer to them."""
    known = {line.digest for line in lines if line.back is None} if wanted else ()
    lines += [replace(line, back=None) for line in wanted if line.digest not in known]


def _add_reply(conversation: Conversation, seen: list[Line], said: list[Line], quotes: Sequence[str]) -> None:
    lines, named = conversation.lines, cache(lambda: is_named(conversation))
    instructions = list(takewhile(lambda line: line.role == "instructions", seen))
    history, first = seen[len(instructions) :], said[0]
    _keep_apart(lines, instructions)
    said[0] = first = replace(first, under=(*(line.digest for line in instructions), *quotes))
    if not history and first.role == "note":  # nothing says where it belongs but its time
        lines += [replace(line, back=None) for line in said]
        return
    parent, fresh = _follow(lines, *anchor_of(lines, history, first, named), first)
    parent, fresh = _past_rewritten_reply(lines, parent, fresh, history, first)
    parent, fresh, preview = preview_of(lines, parent, fresh, said, named)
    later = [] if preview or fresh else _later_replies(lines, parent, said)
    for line in fresh:
        lines.append(_as_shown(lines, line, first, back=len(lines) - parent if parent >= 0 else 0))
        parent = len(lines) - 1
    lines += [replace(first, back=len(lines) - parent if parent >= 0 else 0), *(replace(x, back=1) for x in said[1:])]
    _give_way(lines, preview, later, len(said))


def _follow(lines: list[Line], parent: int, fresh: list[Line], reply: Line) -> tuple[int, list[Line]]:
    """Go down through the messages that an earlier step was given too, or that another agent wrote."""
    path: Path = []
    for line in fresh:
        below = children_of(lines, path[-1] if path else parent)
        if not (same := [index for index in below if line.digest in (lines[index].digest, lines[index].alias)]):
            break
        path.append(max(same, key=lambda index: (lines[index].origin == reply.origin, index)))
    if path and parent < 0 and not _may_share_a_root(lines, path, fresh, reply):
        return parent, fresh
    return (path[-1] if path else parent), fresh[len(path) :]


def _may_share_a_root(lines: list[Line], path: Path, history: list[Line], reply: Line) -> bool:
    """Two turns that both say "Yes." are not one, unless the first had no answer and this is its retry."""
    root = lines[path[0]].origin
    if any(lines[index].step for index in path) or any(line.role in BY_AGENT for line in history):
        return root.may_be_by(reply.origin)
    answers = (lines[index] for index in children_of(lines, path[-1]))
    return root.trace == reply.origin.trace and (
        reply.role == "note" or not any(line.step and line.role != "note" for line in answers)
    )


def _past_rewritten_reply(
    lines: list[Line], parent: int, fresh: list[Line], history: list[Line], reply: Line
) -> tuple[int, list[Line]]:
    """A framework may leave out part of a reply when it repeats it, or write it differently."""
    if parent < 0:
        return parent, fresh
    starts = [parent] if lines[parent].step else []
    if fresh and fresh[0].role in BY_AGENT:
        unanswered = (index for index in children_of(lines, parent) if _is_last_reply(lines, index))
        starts = [index for index in unanswered if lines[index].origin.may_be_by(reply.origin)][-1:] or starts
    if not starts:
        return parent, fresh
    own = list(takewhile(lambda index: lines[index].step == lines[starts[0]].step, range(starts[0], len(lines))))
    shown = {line.digest for line in history} if fresh and fresh[0].role in BY_AGENT else set()
    left = [index for index in own if lines[index].role == "call" and lines[index].digest not in shown]
    said, kept = list(takewhile(lambda line: line.role in BY_AGENT, fresh)), []
    for line in said:
        if same := [index for index in left if _is_same_call(lines[index], line, reply.origin)]:
            lines[same[0]] = replace(lines[same[0]], alias=line.digest)
            left.remove(same[0])
        elif not any(lines[index].digest == line.digest for index in own if index != parent or line.role == "call"):
            kept.append(line)
    return own[-1], kept + fresh[len(said) :]


def _is_last_reply(lines: list[Line], start: int) -> bool:
    step, end = lines[start].step, start
    while step and end + 1 < len(lines) and lines[end + 1].step == step:
        end += 1
    return bool(step) and lines[start].role in BY_AGENT and not children_of(lines, end)


def _is_same_call(made: Line, shown: Line, shown_by: Origin) -> bool:
    """Without ids, one in another trace is more likely from a reply that was generated again."""
    agree = made.call_id == shown.call_id if made.call_id and shown.call_id else made.origin.trace == shown_by.trace
    return made.role == shown.role == "call" and made.tool == shown.tool and agree


def _later_replies(lines: list[Line], parent: int, said: list[Line]) -> list[int]:
    """What later histories show in this reply's place. Until another step claims that, it is this one rewritten."""
    below = children_of(lines, parent) if parent >= 0 and said[0].role in BY_AGENT else []
    later = [index for index in below if lines[index].role in BY_AGENT and not lines[index].step]
    return [index for index in later if lines[index].origin.may_be_by(said[0].origin)]


def _as_shown(lines: list[Line], line: Line, reply: Line, back: int) -> Line:
    """A result that its tool's span has recorded in another form is not stored in both."""
    if line.role == "result" and line.call_id:
        for own in reversed(lines[-20:]):
            if (
                own.step
                and own.role == "result"
                and (own.call_id, own.origin.trace) == (line.call_id, reply.origin.trace)
            ):
                if own.digest != line.digest and _is_only_result(lines, own):
                    line = replace(line, digest=own.digest, alias=line.digest, tokens=own.tokens)
                break
    return replace(line, at=reply.at, origin=reply.origin, back=back)


def _is_only_result(lines: list[Line], own: Line) -> bool:
    """Some servers number each reply's calls from one, so an id alone need not be unique."""
    return sum(line.call_id == own.call_id and line.role == "call" and line.back is not None for line in lines) == 1


def _give_way(lines: list[Line], preview: Path, later: list[int], count: int) -> None:
    """Hang what followed the preview from the reply that has just been added, and drop what now leads nowhere."""
    last, own = len(lines) - 1, range(len(lines) - count, len(lines))
    for start in later:
        index = start
        while index not in own and (
            same := [
                i for i in own if _is_same_call(lines[i], lines[index], lines[index].origin) and not lines[i].alias
            ]
        ):
            lines[same[0]] = replace(lines[same[0]], alias=lines[index].digest)
            preview.append(index)
            index = next(iter(children_of(lines, index)), last)
        if index == start:
            lines[start] = replace(lines[start], back=start - last)
    for index in {child for each in preview for child in children_of(lines, each)}.difference(preview):
        lines[index] = replace(lines[index], back=index - last)
    for end in reversed(preview):
        for index in reversed(path_to(lines, end)):
            if lines[index].step or children_of(lines, index):
                break
            lines[index] = _NO_CONTENT
