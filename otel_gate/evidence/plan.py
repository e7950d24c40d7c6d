"""Which lines each judge call reads. It works on sizes alone, so a call can be priced without building it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from otel_gate.evidence.offered import names_tools
from otel_gate.model.conversation import BY_AGENT, Line

# In tokens.
CAP = 24_000  # Jev takes 32,000 for a state and one question
OLDER_RESULT = 1_000
BRIEF = 200  # of a write or its result, when even the essential lines do not fit
REPEAT = 25  # a long text that was shown before is only referred to
_REFERENCE = 10  # what that takes, as a rule
_GAP = 8  # the mark where lines are left out

_MOST_SHRUNK = 1.25  # savings are only estimated, so no call is longer than this times its cap without them
RECENT_RESULTS = 3  # before a marked step; the rest are older

LineLimits = dict[int, int]  # how many tokens to show of the line at each position


class Plan(NamedTuple):
    lines: Sequence[Line]  # of one thread
    steps: list[str]  # the ids of the jobs, in order
    shown: LineLimits
    tokens: int


def plans(
    threads: Iterable[Sequence[Line]], steps: Collection[str], cap: int = CAP, most: int | None = None
) -> Iterator[Plan]:
    """The calls that cover these steps: one for each thread, unless its essential lines would pass the cap."""
    left = set(steps)
    for lines in threads:
        for plan in _plans_of_thread(lines, left, cap, most):
            left.difference_update(plan.steps)
            yield plan


def _plans_of_thread(lines: Sequence[Line], steps: Collection[str], cap: int, most: int | None) -> Iterator[Plan]:
    places: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        if line.step in steps:
            places.setdefault(line.step, []).append(index)
    waiting = sorted(places.values(), key=max)
    if waiting and waiting[-1][-1] < len(lines) - 1:
        waiting.append([len(lines) - 1])  # the last call reads to the end, as a mistake may be in any step
    while waiting and lines[waiting[0][0]].step in steps:
        group = waiting[:most]
        shown = _under_the_cap(lines, group)
        tokens = _size(lines, shown, compact=True)
        if tokens > cap or _size(lines, shown) > _MOST_SHRUNK * cap:
            group = group[: _how_many(lines, group, cap)]
            shown = _over_the_cap(lines, group, cap)
            tokens = _size(lines, shown, compact=True)
        yield Plan(lines, [step for own in group if (step := lines[own[0]].step) in steps], shown, tokens)
        del waiting[: len(group)]


def tokens_up_to(lines: Sequence[Line], marked: Collection[str] = ()) -> dict[str, int]:
    """For each step, about how long the transcript is up to its end. Quicker than planning a call for each."""
    reach, digests, tokens = {}, set(), 0
    cuts: deque[int] = deque(maxlen=RECENT_RESULTS)  # which a marked step undoes
    for line in lines:
        shown = min(line.tokens, REPEAT) if line.quoted or line.digest in digests else _compact_size(line)
        tokens += shown
        if line.role == "result":
            cuts.append(cut := max(0, shown - OLDER_RESULT))
            tokens -= cut
        if cuts and line.step in marked:
            tokens += sum(cuts)
            cuts.clear()
        digests.add(line.digest)
        reach[line.step] = tokens
    return reach


def whole_tokens(lines: Sequence[Line]) -> int:
    """Every message once, uncut and as it was written."""
    sizes = {line.digest: REPEAT if line.quoted else line.tokens for line in lines if not names_tools(line)}
    return sum(sizes.values())


def _under_the_cap(lines: Sequence[Line], group: list[list[int]]) -> LineLimits:
    """Everything up to the last marked step. Only long, older results are cut."""
    marked = {index for own in group for index in own}
    shown, recent, has_prompt = {}, 0, False
    for index in range(group[-1][-1], -1, -1):
        line = lines[index]
        has_prompt |= line.role in BY_AGENT and bool(line.step)  # a model's step follows
        recent = RECENT_RESULTS if index in marked else recent
        if line.quoted and has_prompt and index not in marked:
            shown[index] = REPEAT
        elif line.digest:
            is_older = line.role == "result" and (recent := recent - 1) < 0
            shown[index] = min(line.tokens, OLDER_RESULT) if is_older else line.tokens
    return shown


def _how_many(lines: Sequence[Line], group: list[list[int]], cap: int) -> int:
    """How many of these steps can share a call that drops nothing essential."""

    def size(count: int, since: int = 0) -> int:
        shown = _under_the_cap(lines, group[:count])
        essential = _core(lines, group[:count]) | {*_background(lines, group[count - 1][-1])}
        return _size(lines, {index: shown[index] for index in essential if index >= since and index in shown})

    counts = range(1, len(group) + 1)
    # Each call pays again for what came before its first step. If that is long, the steps still share half the call.
    fitting = bisect_right(counts, cap, key=size)
    return max(1, fitting, bisect_right(counts, cap // 2, key=lambda count: size(count, group[0][0])))


def _over_the_cap(lines: Sequence[Line], group: list[list[int]], cap: int) -> LineLimits:
    wanted = _under_the_cap(lines, group)
    core = {index: wanted[index] for index in _core(lines, group) if index in wanted}
    background = {index: wanted[index] for index in _background(lines, group[-1][-1]) if index in wanted}
    if _size(lines, background | core) <= cap:
        shown = background | core
    else:
        shown = _shrunk(lines, core, 3 * cap // 4)
        brief = {
            index: min(n, OLDER_RESULT if lines[index].role == "user" else BRIEF) for index, n in background.items()
        }
        _fill(lines, shown, brief.items(), cap)
        _lengthen(lines, shown, background.items(), cap)
    _fill(lines, shown, wanted.items(), cap)
    return shown


def _core(lines: Sequence[Line], group: list[list[int]]) -> set[int]:
    """The marked steps, what each follows, and the instructions and tools that each had."""
    core: set[int] = set()
    for own in group:
        index = own[0]
        for roles in (("result", "user", "system", "note", "instructions"), ("call",), ("assistant",)):
            while index and lines[index - 1].role in roles:
                index -= 1
        core.update(own, range(index, own[0]))
    run: list[int] = []
    tools: list[int] = []
    marked = {own[0] for own in group}
    for index, line in enumerate(lines[: group[-1][-1] + 1]):
        if names_tools(line):
            tools = [index]
        elif line.role == "instructions":
            run = [*run, index] if index - 1 in run else [index]
        elif index in marked:
            core.update(run, tools)
    return core


def _background(lines: Sequence[Line], last: int) -> list[int]:
    """All that the user said and every write with its result: the task first, and then the newest."""
    said: list[int] = []
    writes: list[int] = []
    writing: set[str] = set()
    for index, line in enumerate(lines[: last + 1]):
        if line.role == "call" and lines[index - 1].role != "call":
            writing.clear()
        if line.role == "user":
            said.append(index)
        elif line.writes or (line.role == "result" and line.tool in writing):
            writing.add(line.tool)
            writes.append(index)
    return said[:1] + said[:0:-1] + writes[::-1]


def _shrunk(lines: Sequence[Line], shown: LineLimits, room: int) -> LineLimits:
    """Cut the longest lines to one length, as far as needed."""

    def cut_to(length: int) -> LineLimits:
        return {index: min(limit, length) for index, limit in shown.items()}

    return cut_to(max(REPEAT, bisect_right(range(room), room, key=lambda length: _size(lines, cut_to(length))) - 1))


def _fill(lines: Sequence[Line], shown: LineLimits, candidates: Iterable[tuple[int, int]], cap: int) -> None:
    room = cap - _size(lines, shown)
    for index, limit in candidates:
        cost = limit + _GAP * (index + 1 not in shown)
        if index not in shown and cost <= room:
            shown[index] = limit
            room -= cost


def _lengthen(lines: Sequence[Line], shown: LineLimits, wanted: Iterable[tuple[int, int]], cap: int) -> None:
    room = cap - _size(lines, shown)
    for index, limit in wanted:
        if 0 < (more := limit - shown.get(index, limit)) <= room:
            shown[index] = limit
            room -= more


def _size(lines: Sequence[Line], shown: LineLimits, compact: bool = False) -> int:
    """The most that these lines take or, if `compact`, what they are likely to."""
    longest: dict[str, int] = {}
    tokens, before = 0, -1
    for index in sorted(shown):
        limit, line = shown[index], lines[index]
        if limit <= longest.get(line.digest, 0):
            tokens += _REFERENCE if compact and limit > REPEAT else min(limit, REPEAT)
        else:
            longest[line.digest] = limit
            tokens += _compact_size(line) if compact and limit == line.tokens else limit
        tokens += _GAP * (index > before + 1 and bool(lines[index - 1].digest))
        before = index
    return tokens


def _compact_size(line: Line) -> int:
    return max(line.tokens - line.saved, min(line.tokens, _REFERENCE))
