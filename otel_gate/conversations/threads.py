"""A conversation's threads: each is the messages that one model saw, in the order that it saw them.

A thread is a path through the tree that transcript.py builds, with its instructions and its tools' results put in.
Whatever a later span could still change is worked out here, so the order of arrival makes no difference.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from otel_gate.conversations.fragments import join_fragments
from otel_gate.conversations.matching import DISTINCT_TOKENS, Path, parent_of
from otel_gate.conversations.tool_steps import ToolSteps
from otel_gate.model.conversation import BY_AGENT, DELETED, GAP, Conversation, Line, digest_of

Thread = list[Line]

ANOTHER_AGENT = "another agent"
_EMPTY_REPLY = digest_of("assistant", "", "")
_SHORTEST_RELAYED = 8  # tokens. A user may say "Yes." as well.


def threads_of(conversation: Conversation) -> list[Thread]:
    """Oldest first. Branches repeat the lines that they share."""
    if conversation.threads is None or conversation.threads[0] != conversation.lines:
        conversation.threads = list(conversation.lines), _ThreadReader(conversation).threads()
    return conversation.threads[1]


def thread_of(conversation: Conversation, step: str) -> Thread:
    return next((each for each in threads_of(conversation) if any(line.step == step for line in each)), [])


def steps_in_order(conversation: Conversation) -> list[str]:
    return list(dict.fromkeys(line.step for thread in threads_of(conversation) for line in thread if line.step))


class _ThreadReader:
    def __init__(self, conversation: Conversation) -> None:
        self._lines = lines = conversation.lines
        self._parents = [parent_of(lines, index) for index in range(len(lines))]
        self._replies: dict[str, Path] = {}  # each step's own lines in the tree
        for index, line in enumerate(lines):
            if line.step and line.back is not None:
                self._replies.setdefault(line.step, []).append(index)
        roots = join_fragments(conversation, self._parents, list(self._replies.values()))
        self._apart = {line.digest: line for line in lines if line.back is None and not line.step}
        self._tools = ToolSteps(lines, self._parents, list(self._replies.values()), roots, self._apart)
        self._authors = {line.digest: line for line in lines if line.step and line.role == "assistant"}
        self._failed: dict[int, Path] = {}  # the attempts that said nothing, by the line that they follow

    def threads(self) -> list[Thread]:
        paths = sorted(map(self._path_to, self._leaves()), key=lambda path: [self._lines[i].at for i in path])
        threads = [*map(self._read, paths), *self._tools.unplaced]
        placed = {"", *(line.step for thread in threads for line in thread)}
        threads += [[line] for line in self._lines if line.step not in placed]  # what led to it has been deleted
        return [thread for thread in map(_with_gaps_marked, threads) if any(line.step for line in thread)]

    def _leaves(self) -> list[int]:
        lines, passed, leaves = self._lines, set[int](), []
        for own in sorted(self._replies.values(), key=lambda own: (_says_nothing(lines[own[0]]), -lines[own[0]].at)):
            index = self._parents[own[-1]]
            if _says_nothing(lines[own[0]]) and self._parents[own[0]] in passed and own[-1] not in passed:
                self._failed.setdefault(self._parents[own[0]], [])[:0] = own
                continue
            leaves.append(own[-1])
            while index >= 0 and index not in passed:
                passed.add(index)
                index = self._parents[index]
        return [leaf for leaf in leaves if leaf not in passed]

    def _path_to(self, index: int) -> Path:
        path = []
        while index >= 0:
            path += [*reversed(self._failed.get(index, ())), index]
            index = self._parents[index]
        return path[::-1]

    def _read(self, path: Path) -> Thread:
        thread, in_force, own_steps = Thread(), Thread(), {self._lines[index].step for index in path}
        for turn, shown in self._turns(path):
            first = self._lines[turn[0]]
            if first.step:
                given = [self._apart[digest] for digest in first.under if digest in self._apart]
                if given and given != in_force:
                    place = len(thread) if in_force or any(map(_is_stored_reply, thread)) else 0
                    thread[place:place] = in_force = given
                thread += self._tools.before.get(first.step, ())
            if first.role == "user":
                thread.append(self._with_its_author(first, own_steps))
            else:
                thread += self._tools.with_results(turn, shown)
            if first.step:
                thread += self._tools.after.get(first.step, ())
        return thread

    def _turns(self, path: Path) -> Iterator[tuple[Path, Path]]:
        """A step's lines, a run of calls that was only seen, or one other line; and the results that follow it."""
        turn, shown = Path(), Path()
        for index in path:
            line, last = self._lines[index], self._lines[turn[-1]] if turn else None
            if last and line.role == "result" and any(self._lines[each].role == "call" for each in turn):
                shown.append(index)
            elif last and not shown and line.step == last.step and (line.step or line.role == last.role == "call"):
                turn.append(index)
            elif line.digest or line.step:
                yield from [(turn, shown)] * bool(turn)
                turn, shown = [index], []
        yield from [(turn, shown)] * bool(turn)

    def _with_its_author(self, line: Line, own_steps: set[str]) -> Line:
        """What another agent wrote must not pass for the user's word."""
        author = self._authors.get(line.digest)
        if author is None or author.step in own_steps or line.digest == GAP.digest:
            return line
        shortest = _SHORTEST_RELAYED if author.origin.trace == line.origin.trace else DISTINCT_TOKENS
        return replace(line, role="assistant", agent=author.agent or ANOTHER_AGENT) if line.tokens >= shortest else line


def _is_stored_reply(line: Line) -> bool:
    return bool(line.step) and line.role in BY_AGENT and line.digest != GAP.digest


def _says_nothing(first: Line) -> bool:
    """An error, or a reply that is empty or was not recorded, is no branch."""
    return first.role == "note" or first.digest == _EMPTY_REPLY


def _with_gaps_marked(thread: Thread) -> Thread:
    """One mark stands for each run of deleted messages, and a step that has lost its own text keeps its place."""
    marked = Thread()
    for line in (replace(line, step="") if line.step.startswith(DELETED) else line for line in thread):
        if line.digest != GAP.digest:
            marked.append(line)
        elif not marked or (marked[-1].digest, marked[-1].step) != (line.digest, line.step):
            marked.append(replace(GAP, at=line.at, step=line.step))
    return marked
