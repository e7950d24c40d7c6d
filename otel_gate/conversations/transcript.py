"""Merging what each step shows into one transcript that has every message once.

A model's span may carry the whole history, a trimmed or summarised one, or only the newest turn. In each case:

    instructions   earlier messages ... the agent's last   fresh messages   | the step's own lines
    added when     added if the transcript lacks them      added unless     | added, unless a later input
    they change                                            just recorded    | has shown them already

Spans may come in any order, so a step goes where its time puts it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import takewhile
from math import inf

from msgspec.structs import replace

from otel_gate.model.batch import ConversationName, StepRecord
from otel_gate.model.conversation import BY_AGENT, Conversation, Line

MAX_STEPS = 500
MAX_LINES = 4_000
MAX_NAMES = 20  # of agents, and of models

_NO_CONTENT = Line("", "note")


def begin(name: ConversationName) -> Conversation:
    return Conversation(name.key, name.service, name.id)


def is_full(conversation: Conversation) -> bool:
    return conversation.listed >= MAX_STEPS or len(conversation.lines) >= MAX_LINES


def add(conversation: Conversation, record: StepRecord, now: float = 0.0) -> bool:
    """False when the conversation has this step already."""
    lines, step, at = conversation.lines, record.step, record.at
    if step.id in [line.step for line in lines]:
        return False
    seen = [message.line for message in record.seen]
    own = [message.line for message in record.said] or [_NO_CONTENT]
    said = [replace(line, at=at, step=step.id, agent=record.agent) for line in own]
    if said[0].role == "result":
        _add_result(lines, seen, said)
    elif (fresh := _fresh_if_in_order(lines, seen, at)) is None:
        _add_reply(lines, seen, said)
    else:
        lines += [replace(line, at=at * (line.role != "instructions")) for line in fresh] + said
    for digest in record.quotes:
        if (index := _find(lines, Line(digest, "result"), len(lines))) >= 0:
            lines[index] = replace(lines[index], quoted=True)
    if record.step.is_flagged:
        conversation.steps.append(replace(step, created=now))
        conversation.listed += 1
    _describe(conversation, at, at, record.version, [record.agent], [record.model])
    return True


def absorb(conversation: Conversation, trace: Conversation) -> None:
    """Take in a trace that was recorded apart, before a span named its conversation."""
    known = {line.step for line in conversation.lines}
    seen = list(takewhile(lambda line: not line.step, trace.lines))
    if [line.role for line in seen[-2:]] == ["user", "call"]:  # the program's own call, which is in no history
        seen.pop()
    if said := [line for line in trace.lines[len(seen) :] if not line.step or line.step not in known]:
        _add_reply(conversation.lines, seen, said)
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


def _fresh_if_in_order(lines: list[Line], seen: list[Line], at: float) -> list[Line] | None:
    """The usual cases, in which a step follows all the others: it shows them all, or only the user's next message."""
    if not lines or lines[-1].at > at:
        return None if lines else seen
    if len(seen) >= len(lines) and seen[len(lines) - 1].digest in (lines[-1].digest, lines[-1].alias):
        is_shown = [line.alias or line.digest for line in lines] == [line.digest for line in seen[: len(lines)]]
        return seen[len(lines) :] if is_shown else None
    if 0 < len(seen) <= 2 and (lines[-1].role, seen[-1].role) == ("assistant", "user"):
        return seen[-1:] if not seen[1:] or _in_force(lines, len(lines)) == [seen[0].digest] else None
    return None


def _add_reply(lines: list[Line], seen: list[Line], said: list[Line]) -> None:
    at = said[0].at
    instructions = list(takewhile(lambda line: line.role == "instructions", seen))
    history = seen[len(instructions) :]
    unasked, end = _take_unasked(lines, at, history)
    fresh, end = _catch_up(lines, history, end, at) if history else ([], end)
    if instructions and (in_force := _in_force(lines, end)) != [line.digest for line in instructions]:
        place = end if in_force or any(line.role in BY_AGENT and line.step for line in lines[:end]) else 0
        lines[place:place] = [replace(line, at=at if place else 0.0) for line in instructions]
        end += len(instructions)
    lines[end:end] = [replace(line, at=at) for line in fresh] + unasked
    end += len(fresh) + len(unasked)
    for line in said:
        shown = next((index for index in range(end, len(lines)) if _is_preview(lines[index], line)), None)
        if shown is None:
            lines.insert(end, line)
        else:
            lines[end := shown] = _in_place_of(lines[shown], line)
        end += 1


def _catch_up(lines: list[Line], history: list[Line], end: int, at: float) -> tuple[list[Line], int]:
    """Insert the history's earlier messages that are missing. Returns its fresh ones, and where they go."""
    split = _last(history, len(history), lambda line: line.role in BY_AGENT) + 1
    if split:
        end = _recall(lines, history[:split], end, at)
        start, end = _latest_turn(lines, history[:split], end)
    else:
        start = _last(lines, end, lambda line: line.role in BY_AGENT) + 1
    if history[split:-1] and (not split or (history[-1].role == "result" and not history[-1].tool)):
        # Some histories have the task and all results, and lack some or all of the agent's own words.
        known = {name for line in lines for name in (line.digest, line.alias)}
        split += len(list(takewhile(lambda line: line.digest in known, history[split:-1])))
    return _unrecorded(lines, history[split:], start, end)


def _add_result(lines: list[Line], call: list[Line], said: list[Line]) -> None:
    result = said[0]
    end = _place_in_time(lines, result.at)
    # The next model call's span may have come first, with this result in its input.
    shown = [index for index in range(end, len(lines)) if _is_preview(lines[index], result)]
    if shown:
        index = next((index for index in shown if lines[index].digest == result.digest), shown[-1])
        lines[index : index + 1] = [_in_place_of(lines[index], result), *said[1:]]
        return
    roles = [line.role for line in lines if line.tool == result.tool]
    unrecorded_call = call if roles.count("call") <= roles.count("result") else []
    lines[end:end] = [*(replace(line, at=result.at) for line in unrecorded_call), *said]


def _take_unasked(lines: list[Line], at: float, history: list[Line]) -> tuple[list[Line], int]:
    """Take out the tools that the program itself ran for the user's latest message, since they belong after it.

    The user is taken to have spoken in the longest pause. Returns those lines, and where they were.
    """
    start = end = _place_in_time(lines, at)
    if not history or history[-1].role != "user" or not end or lines[end - 1].role != "result":
        return [], end
    shown = {line.digest for line in history}
    while start >= 2 and lines[start - 1].role == "result" and lines[start - 1].step:
        if (call := lines[start - 2]).role != "call" or call.step or call.digest in shown:
            break
        start -= 2

    def pause_before(index: int) -> float:
        return (at if index == end else lines[index].at) - lines[index - 1].at if index else inf

    start = max(range(start, end + 1, 2), key=pause_before)
    unasked, lines[start:end] = lines[start:end], []
    return unasked, start


def _recall(lines: list[Line], earlier: list[Line], end: int, at: float) -> int:
    """Insert the earlier messages that the transcript lacks, and return where `end` has moved to."""
    unmatched = iter(recorded := [line.alias or line.digest for line in lines])
    if all(line.digest in unmatched for line in earlier):  # as usual, it has them all, in order
        return end
    known = Counter(recorded)
    missing: list[bool] = []
    # A trimmed history may open with results, whose calls are as new as the first thing that the agent says.
    call_missing = not known[next(line for line in earlier if line.role in BY_AGENT).digest]
    for line in earlier:
        known[line.digest] -= 1
        is_new = known[line.digest] < 0
        if line.role == "result":
            is_new &= call_missing  # frameworks shorten or clear old results, which does not make them new
        elif line.role in BY_AGENT:
            is_new = call_missing = is_new and not _rewritten(lines, line, earlier)
        missing.append(is_new)
    place = end
    for line, is_new in zip(reversed(earlier), reversed(missing), strict=True) if any(missing) else ():
        if is_new:
            lines.insert(place, replace(line, at=at))
            end += 1
        elif (found := _find(lines, line, place)) >= 0:
            place = found
    return end


def _rewritten(lines: list[Line], line: Line, history: list[Line]) -> bool:
    """Whether this is the agent's latest call of its tool, written in another way. If so, that is noted."""
    index = _last(lines, len(lines), lambda other: other.role == "call" and other.tool == line.tool)
    if line.role != "call" or index < 0 or line not in history[-8:]:
        return False
    call = lines[index]
    if not call.step or call.alias or any(call.digest == other.digest for other in history):
        return False
    lines[index] = replace(call, alias=line.digest)
    return True


def _latest_turn(lines: list[Line], earlier: list[Line], end: int) -> tuple[int, int]:
    """Where the answers to the agent's last turn can start, and an `end` that is past that turn."""
    turn = list(takewhile(lambda line: line.role == "call", reversed(earlier))) or earlier[-1:]
    places = [found if (found := _find(lines, line, end)) >= 0 else _find(lines, line, len(lines)) for line in turn]
    return min(places) + 1, max(end, max(places) + 1)


def _unrecorded(lines: list[Line], fresh: list[Line], start: int, end: int) -> tuple[list[Line], int]:
    """The fresh messages that neither a tool's span nor an earlier attempt has recorded, and where they go."""
    stop = next((index for index in range(end, len(lines)) if lines[index].role in BY_AGENT), len(lines))
    candidates = {index: lines[index] for index in range(start, stop)}
    for is_same in (_is_equal, _is_same_result):
        if not (fresh and candidates):
            break
        unmatched = []
        for line in fresh:
            index = next((index for index, other in candidates.items() if is_same(other, line)), None)
            if index is None:
                unmatched.append(line)
            else:
                end = max(end, index + 1)
                if not _is_equal(candidates.pop(index), line):
                    lines[index] = replace(lines[index], alias=line.digest)
        fresh = unmatched
    return fresh, end


def _in_force(lines: list[Line], end: int) -> list[str]:
    digests = []
    for line in reversed(lines[:end]):
        if line.role == "instructions":
            digests.append(line.digest)
        elif digests:
            break
    return digests[::-1]


def _place_in_time(lines: list[Line], at: float) -> int:
    return _last(lines, len(lines), lambda line: line.at <= at) + 1


def _find(lines: list[Line], line: Line, before: int) -> int:
    return _last(lines, before, lambda other: _is_equal(other, line))


def _last(lines: Sequence[Line], before: int, test: Callable[[Line], bool]) -> int:
    for index in range(before - 1, -1, -1):
        if test(lines[index]):
            return index
    return -1


def _is_equal(recorded: Line, line: Line) -> bool:
    return line.digest in (recorded.digest, recorded.alias)


def _is_same_result(recorded: Line, line: Line) -> bool:
    """A tool's span and the model's input may write one result differently."""
    return recorded.role == line.role == "result" and bool(recorded.step) and line.tool in (recorded.tool, "")


def _is_preview(recorded: Line, line: Line) -> bool:
    """Whether a later span has shown this line before its own step arrived."""
    if recorded.step or recorded.role != line.role:
        return False
    return recorded.digest == line.digest or (bool(line.tool) and recorded.tool == line.tool)


def _in_place_of(preview: Line, line: Line) -> Line:
    return line if preview.digest == line.digest else replace(line, alias=preview.digest)
