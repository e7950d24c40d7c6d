"""Finding, in a conversation's tree of messages, the place that a model's history leads to.

A history may be whole, a window, or a window with its first messages pinned. Frameworks shorten and clear old results,
so those are never compared. Clocks are not consulted, except to rule out what is far too old.
"""

from collections.abc import Callable, Iterable
from itertools import islice

from otel_gate.model.conversation import BY_AGENT, Line

Path = list[int]  # places among the lines, from a root down
IsNamed = Callable[[], bool]  # it reads every line, and only a partial history needs the answer

DISTINCT_TOKENS = 25  # a shorter message could well be said twice
MOST_SKEW_SECONDS = 60
# An agent in a loop repeats itself, and each comparison walks a whole path. Past these, a history starts a thread.
MOST_ANCHORS, MOST_CANDIDATES, MOST_FITS = 8, 32, 3

_NOT_COMPARED = ("result", "instructions", "note")


def parent_of(lines: list[Line], index: int) -> int:
    """-1 for a root, or for a line that stands apart."""
    return index - back if (back := lines[index].back) else -1


def path_to(lines: list[Line], index: int) -> Path:
    path = []
    while index >= 0:
        path.append(index)
        index = parent_of(lines, index)
    return path[::-1]


def children_of(lines: list[Line], parent: int) -> list[int]:
    if parent < 0:
        return [index for index, line in enumerate(lines) if line.back == 0 or (line.back and not index)]
    return [index for index, line in enumerate(lines) if line.back == index - parent and line.back]


def anchor_of(lines: list[Line], history: list[Line], reply: Line, is_named: IsNamed) -> tuple[int, list[Line]]:
    """The latest of the agent's own messages in the history that the tree has, and what is left to add below it."""
    compared = [place for place, line in enumerate(history) if line.role not in _NOT_COMPARED]
    digests = [history[place].digest for place in compared]
    if found := _anchor_by_result(lines, history, digests, reply):
        return found
    own = [count for count, place in enumerate(compared, 1) if history[place].role in BY_AGENT]
    places = _places_by_digest(lines) if own else {}
    for count in islice((count for count in reversed(own) if digests[count - 1] in places), MOST_ANCHORS):
        shown, rest = history[compared[count - 1]], history[compared[count - 1] + 1 :]
        candidates = sorted(places[shown.digest], key=lambda i: lines[i].origin == reply.origin)[-MOST_CANDIDATES:]
        up_to_shown = history[: compared[count - 1] + 1]
        if (best := _best_fit(lines, candidates, digests[:count], up_to_shown, reply, is_named)) >= 0:
            return best, rest
        for index in reversed(candidates):
            if _is_surely_the_same(lines[index], shown, reply):  # something before it was rewritten, or summarised
                known = set(_digests_on(lines, path_to(lines, index)))
                return index, [
                    history[place] for place in compared[:count] if history[place].digest not in known
                ] + rest
    return -1, history


def preview_of(
    lines: list[Line], parent: int, fresh: list[Line], said: list[Line], is_named: IsNamed
) -> tuple[int, list[Line], Path]:
    """The lines in which a later history has shown this reply. That history may also know better what came before."""
    own, reply = {line.digest for line in said if line.role in BY_AGENT}, said[0]
    shown = [
        index for index, line in enumerate(lines) if line.digest in own and not line.step and line.back is not None
    ]
    path = path_to(lines, parent) if shown else []
    given = [line.digest for line in fresh if line.role not in _NOT_COMPARED]
    for start in (index for index in shown if parent_of(lines, index) not in shown and index not in path):
        line, before = lines[start], path_to(lines, start)[:-1]
        if line.at < reply.at - MOST_SKEW_SECONDS or not line.origin.may_be_by(reply.origin):
            continue
        theirs, ours = _digests_on(lines, before), _digests_on(lines, path) + given
        if theirs != ours and (
            line.role == "user"
            or not (line.origin.is_by(reply.origin) or is_named() or _is_telling(lines[i] for i in (*before, start)))
        ):
            continue
        preview = [start]
        while len(preview) < len(said) and (more := [i for i in children_of(lines, preview[-1]) if i in shown]):
            preview.append(more[0])
        passed = before[len(path) :]
        # It may have been taken for another step's reply, rewritten.
        is_mistaken = not fresh and before[: len(path)] == path and len({lines[i].step for i in passed}) == 1
        if (is_mistaken and lines[passed[0]].step) or _is_within(theirs, ours, lines, path):
            return parent, fresh, preview
        if parent < 0 and theirs[len(theirs) - len(given) :] == given:
            return before[-1], [], preview
    return parent, fresh, []


def _anchor_by_result(
    lines: list[Line], history: list[Line], digests: list[str], reply: Line
) -> tuple[int, list[Line]] | None:
    """Some histories have the task and all results, but not the calls. They follow the call of their last result."""
    if not digests or history[-1].role != "result" or history[-1].tool:
        return None
    calls = [index for index, line in enumerate(lines) if line.role == "call" and line.step and line.back is not None]
    named = [index for index in calls if history[-1].call_id == lines[index].call_id != ""]
    for index in reversed(named or [index for index in calls if lines[index].at <= reply.at]):
        if lines[index].origin.trace == reply.origin.trace and _is_within(digests, [], lines, path_to(lines, index)):
            count = sum(lines[other].step == lines[index].step for other in calls)
            return index, [line for line in history[-count:] if line.role == "result"]
    return None


def _places_by_digest(lines: list[Line]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        if line.back is not None and line.role != "result":
            places.setdefault(line.digest, []).append(index)
            if line.alias:
                places.setdefault(line.alias, []).append(index)
    return places


def _is_telling(messages: Iterable[Line]) -> bool:
    """Whether a part of a history says whose it is. Strangers may both have been greeted, or told "Done."."""
    compared = [line for line in messages if line.role not in _NOT_COMPARED]
    return sum(line.tokens for line in compared) >= DISTINCT_TOKENS or any(line.call_id for line in compared)


def _best_fit(
    lines: list[Line], candidates: list[int], digests: list[str], history: list[Line], reply: Line, is_named: IsNamed
) -> int:
    """Of the lines whose paths have all these messages, the one with fewest others, and then the latest."""
    shown, best, least, fits = history[-1], -1, None, 0
    for index in reversed(candidates):
        if (fit := _fit(lines, index, digests)) is None:
            continue
        line, (skipped, is_partial) = lines[index], fit
        if (skipped or is_partial) and not _may_be_window_of(lines, index, reply, is_named() or _is_telling(history)):
            continue
        has_other_id = bool(line.call_id and shown.call_id and line.call_id != shown.call_id)
        rank = (has_other_id, skipped, is_partial, not line.origin.may_be_by(reply.origin), not line.step)
        if least is None or rank < least:
            best, least = index, rank
        if not any(rank) or (fits := fits + 1) == MOST_FITS:
            break
    return best


def _may_be_window_of(lines: list[Line], index: int, reply: Line, is_telling: bool) -> bool:
    line = lines[index]
    if line.role == "user" or not line.origin.may_be_by(reply.origin):  # as `user`, it is in the thread of its reader
        return False
    if is_telling or line.origin.is_by(reply.origin):
        return True
    return line.origin == reply.origin and any(lines[each].role == "call" for each in path_to(lines, index))  # one run


def _fit(lines: list[Line], index: int, digests: list[str]) -> tuple[int, bool] | None:
    """How many messages on its path the history skips, and whether it starts late. None if the path lacks any."""
    left, skipped = len(digests), 0
    while index >= 0:
        line = lines[index]
        if line.role not in _NOT_COMPARED:
            if not left:
                return skipped, True
            if line.digest == digests[left - 1] or line.alias == digests[left - 1]:
                left -= 1
            else:
                skipped += 1
        index = index - line.back if line.back else -1
    return None if left else (skipped, False)


def _is_surely_the_same(line: Line, shown: Line, reply: Line) -> bool:
    is_distinct = line.call_id == shown.call_id != "" or (line.tokens >= DISTINCT_TOKENS and line.role != "call")
    return bool(line.step) and line.origin == reply.origin and is_distinct


def _digests_on(lines: list[Line], path: Iterable[int]) -> list[str]:
    return [lines[index].digest for index in path if lines[index].role not in _NOT_COMPARED]


def _is_within(some: list[str], others: list[str], lines: list[Line], path: Path) -> bool:
    """Whether they are all among the others, or else on the path, in order and in any of their forms."""
    forms = {lines[index].alias: lines[index].digest for index in path if lines[index].alias}
    remaining = iter(others or _digests_on(lines, path))
    return all(forms.get(digest, digest) in remaining for digest in some)
