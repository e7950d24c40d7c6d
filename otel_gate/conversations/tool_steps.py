"""Where each tool's own span belongs: after the call that it answers, or else beside the model call that it served.

A result is tied to its call by id, or else by arguments, and never by when it came.
"""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from otel_gate.conversations.matching import Path
from otel_gate.model.conversation import GAP, Line

ToolStep = list[Line]  # its result, and any note


class ToolSteps:
    def __init__(
        self, lines: list[Line], parents: list[int], replies: list[Path], roots: dict[str, int], apart: dict[str, Line]
    ) -> None:
        self.before, self.after = defaultdict[str, list[Line]](list), defaultdict[str, list[Line]](list)  # by reply
        self.unplaced: list[list[Line]] = []  # threads of their own
        self._lines, self._parents, self._roots, self._apart = lines, parents, roots, apart
        self._answers: dict[int, list[ToolStep]] = {}  # by call
        self._guessed: set[int] = set()  # the calls whose answer may be another thread's
        results = Counter(up for line, up in zip(lines, parents, strict=True) if line.role == "result")
        self._forks = {index for index, count in results.items() if count > 1}  # histories differ on what came next
        by_step: dict[str, ToolStep] = {}
        for line in lines:
            if line.step and line.back is None:
                by_step.setdefault(line.step, []).append(line)
        steps = sorted(by_step.values(), key=lambda own: own[0].at)
        self._place(self._tie(steps) if steps else [], sorted((lines[own[0]] for own in replies), key=lambda x: x.at))

    def with_results(self, turn: Path, shown: Path) -> list[Line]:
        """A reply, and the result of each of its calls in their order. Each result has its call's id."""
        own, results = [self._lines[index] for index in turn], list[Line]()
        calls = [place for place, line in enumerate(own) if line.role == "call"]
        seen, left = _paired([own[place] for place in calls], [self._lines[index] for index in shown], self._own(turn))
        ids = [own[place].call_id for place in calls]
        is_forked = bool(shown) and not self._forks.isdisjoint([turn[-1], *shown[:-1]])
        for place, call_id, shown_result in zip(calls, ids, seen, strict=True):
            if not call_id or ids.count(call_id) > 1:
                own[place] = replace(own[place], call_id=(call_id := f"call_{turn[place]}"))
            answers = [line for step in self._answers.get(turn[place], ()) for line in step] or shown_result
            if (is_forked or turn[place] in self._guessed) and shown_result:
                answers = answers if any(line.digest == shown_result[0].digest for line in answers) else shown_result
            results += [line if line.call_id == call_id else replace(line, call_id=call_id) for line in answers]
        return own + results + left

    def _own(self, turn: Path) -> list[set[str]]:
        calls = (index for index in turn if self._lines[index].role == "call")
        return [{step[0].digest for step in self._answers.get(index, ())} for index in calls]

    def _tie(self, steps: list[ToolStep]) -> list[ToolStep]:
        """Returns those that answer no call."""
        lines = self._lines
        calls = [index for index, line in enumerate(lines) if line.role == "call" and line.back is not None]
        calls.sort(key=lambda index: lines[index].at)
        self._shown = self._results_shown()
        keys: list[Callable[[Line, str], Hashable]] = [
            lambda line, arguments: line.call_id and (line.call_id, line.origin.trace, arguments),
            lambda line, _: line.call_id and (line.call_id, line.origin.trace),
            lambda line, _: line.call_id and (line.call_id, line.tool),
            lambda line, arguments: arguments and (arguments, line.origin.trace),
        ]
        for key in keys:
            if not steps:
                break
            by_key = defaultdict[Hashable, Path](list)
            for index in calls:
                for form in {key(lines[index], digest) for digest in (lines[index].digest, lines[index].alias)}:
                    by_key[form].append(index)
            by_key.pop("", None)
            made = {key: [i for i in each if lines[i].step] or each for key, each in by_key.items()}  # not their copies
            steps = self._answer(steps, [made.get(key(own[0], own[0].asked), []) for own in steps])
        return self._answer_by_name(steps, calls) if steps else []

    def _answer(self, steps: list[ToolStep], candidates: list[Path]) -> list[ToolStep]:
        """Among equal calls, first the one that a later history shows with this result. More results are retries."""
        waiting = []
        for own, calls in zip(steps, candidates, strict=True):
            if calls and not self._answer_as_shown(own, calls):
                waiting.append((own, calls))
        for own, calls in waiting:
            free = [index for index in calls if index not in self._answers]
            index, *_ = [index for index in free if self._lines[index].origin == own[0].origin] or free or calls[-1:]
            rivals = (other for other in calls if self._lines[other].origin == self._lines[index].origin)
            if any(self._roots.get(self._lines[i].step) != self._roots.get(self._lines[index].step) for i in rivals):
                self._guessed.add(index)
            self._answers[index] = sorted([*self._answers.get(index, ()), own], key=lambda each: each[0].at)
        return [own for own, calls in zip(steps, candidates, strict=True) if not calls]

    def _answer_as_shown(self, own: ToolStep, calls: Path) -> bool:
        for index in self._shown.get(own[0].digest, ()):
            if index not in self._answers and index in calls:
                self._answers[index] = [own]
                return True
        return False

    def _answer_by_name(self, steps: list[ToolStep], calls: Path) -> list[ToolStep]:
        """Their arguments are missing or rewritten. The name will do unless a reply made several such calls."""
        lines, named, left = self._lines, defaultdict[tuple[str, str], Path](list), list[ToolStep]()
        for index in calls:
            named[lines[index].tool, lines[index].origin.trace] += [index] * (index not in self._answers)
        alone = {}
        for key, free in named.items():
            replies = Counter(lines[index].step for index in free)
            is_one_thread = len(set(map(self._roots.get, replies))) == 1
            alone[key] = iter([index for index in free if is_one_thread and replies[lines[index].step] == 1])
        for own in [own for own in steps if not self._answer_as_shown(own, named[own[0].tool, own[0].origin.trace])]:
            free_calls = alone.get((own[0].tool, own[0].origin.trace), ()) if own[0].role == "result" else ()
            if (call := next((index for index in free_calls if index not in self._answers), None)) is None:
                left.append(own)
            else:
                self._answers[call] = [own]
        return left

    def _results_shown(self) -> dict[str, Path]:
        """For each result that a history shows, the calls that it may be for."""
        lines, shown = self._lines, dict[str, Path]()
        for index, line in enumerate(lines):
            if line.role == "result" and line.back is not None:
                while index >= 0 and lines[index].role == "result":
                    index = self._parents[index]
                while index >= 0 and lines[index].role == "call":
                    if lines[index].call_id == line.call_id or not (lines[index].call_id and line.call_id):
                        shown.setdefault(line.digest, []).append(index)
                    index = self._parents[index]
        return shown

    def _place(self, steps: list[ToolStep], replies: list[Line]) -> None:
        """These are the program's own calls, and steps with no content."""
        quoting = {digest: reply for reply in reversed(replies) for digest in reply.under} if steps else {}
        alone, nearby, roots = (
            list[Line](),
            defaultdict[Hashable, list[Line]](list),
            defaultdict[Hashable, set[int]](set),
        )
        for reply in replies if steps else ():
            for key in (reply.origin, reply.origin.trace):
                nearby[key].append(reply)
                roots[key].add(self._roots[reply.step])
        for own in steps:
            first = own[0]
            lines = [self._apart[first.asked], *own] if first.asked in self._apart else own
            lines = [replace(line, call_id=first.call_id or f"call_{first.step}") for line in lines]
            near = nearby[key := first.origin if first.origin in roots else first.origin.trace]
            place = bisect(near, first.at, key=lambda reply: reply.at)
            before, after = near[max(0, place - 1) : place], near[place : place + 1]
            if quoted := [r for r in (*after, quoting.get(first.digest)) if r and first.digest in r.under]:
                self.before[quoted[0].step] += [replace(line, quoted=line.role == "result") for line in lines]
            elif not near:
                alone += lines
            elif first.digest not in ("", GAP.digest) and len(roots[key]) > 1:
                self.unplaced.append(lines)  # it could be for any of several threads
            elif after and (not before or first.at - before[0].at >= after[0].at - first.at):
                self.before[after[0].step] += lines
            else:
                self.after[before[0].step] += lines
        self.unplaced += [alone] * bool(alone)


def _paired(calls: list[Line], shown: list[Line], recorded: list[set[str]]) -> tuple[list[list[Line]], list[Line]]:
    """What a history shows as each call's result, and the results that are left over."""
    found: list[list[Line]] = [[] for _ in calls]
    tests: list[Callable[[int, Line], bool]] = [
        lambda place, result: calls[place].call_id == result.call_id != "",
        lambda place, result: result.digest in recorded[place],
        lambda place, result: result.tool in (calls[place].tool, ""),
    ]
    for test in tests:
        left: list[Line] = []
        for result in shown:
            place = next((place for place in range(len(calls)) if not found[place] and test(place, result)), None)
            (left if place is None else found[place]).append(result)
        shown = left
    return found, shown
