"""A step's content as masked messages. Histories repeat, so each message is cut and masked once and then remembered."""

import string
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from otel_gate.conversations.identity import digest_of_message, tokens_of_message
from otel_gate.conversations.secrets import MAX_SECRETS
from otel_gate.dialects.messages import without_chunks
from otel_gate.evidence.masking import Masker
from otel_gate.evidence.offered import MOST_TOOLS, TOOLS, listed
from otel_gate.evidence.span_text import without_indents
from otel_gate.evidence.tables import tabulated
from otel_gate.model.batch import Message
from otel_gate.model.conversation import Line, Role
from otel_gate.model.escapes import without_escapes
from otel_gate.model.pacing import pause
from otel_gate.model.secrets import KnownSecrets, Secret
from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.tools import READ_ONLY
from otel_gate.model.values import as_text, parse
from otel_gate.settings import Settings
from otel_gate.triage.effects import effect_of_call

# In characters. A longer text loses its middle.
LONGEST = {"instructions": 56_000, "user": 40_000}
LONGEST_OTHER = 24_000
MAX_HISTORY = 1_000  # messages
MAX_CALLS = 100  # in one reply
CACHE_BYTES = 6_000_000
MESSAGE_BYTES = 400  # what a message takes beside its text

NOT_RECORDED = "[not recorded]"
EARLIER_LEFT_OUT = "[earlier messages are left out]"
_MEDIA = "[a part that is not text]"
_LONGEST_NOTICE = 2_000
_MARGIN = 4_000  # masked on the far side of each cut too, so that no secret is cut off from what gives it away
_LONGEST_WORD, _IN_A_WORD = 200, string.ascii_letters + string.digits + "!#$%&*+-./:=?@^_~"
_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant", "tool": "result"}
_sorted_json = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


class MarkedMessage(Message, frozen=True, gc=False):
    """One in which secrets were found."""

    secrets: KnownSecrets


class Messages:
    """Not for use by two threads at once."""

    def __init__(self, settings: Settings, mask: Callable[[str], str]) -> None:
        self._settings, self._mask = settings, mask
        self._has_own_masks = bool(settings.mask_patterns or settings.mask_function)
        self._cache: OrderedDict[int, Message] = OrderedDict()
        self._cached_bytes = 0
        self.bytes_made = 0

    def seen_by(self, step: Step) -> list[Message]:
        """What a model was given, or the call that a tool was."""
        if step.kind in ("tool", "retrieval"):
            return [self._call(Call(step.tool or step.span.name, step.arguments, step.call_id), step)]
        history: Sequence[Turn] = (step.history if step.kind == "model" else None) or ()
        leading = list(takewhile(lambda turn: turn.role == "system", history))
        seen = [self.message("instructions", turn.text) for turn in leading[:20] if turn.text]
        history = without_chunks(history[len(leading) :])
        if len(history) > MAX_HISTORY:
            history = [history[0], Turn("system", EARLIER_LEFT_OUT), *history[-MAX_HISTORY:]]
        waiting: list[Call] = []
        for turn in history:
            if turn.role == "tool":
                result = self.message("result", turn.text, _answered(waiting, turn), failed=turn.failed)
                seen.append(self._with_id(result, turn.call_id))
            else:
                waiting = [*waiting[-MAX_CALLS:], *turn.calls] if turn.role == "assistant" and turn.calls else []
                seen += self._parts(_ROLES.get(turn.role, "user"), turn, step)
        return seen

    def offered_to(self, step: Step) -> list[Message]:
        """The names of a model's tools, if its span has them."""
        if step.kind != "model" or (toolbox := step.tools) is None or len(toolbox.tools) > MOST_TOOLS:
            return []
        return [self.message("instructions", listed(tuple(toolbox.tools), toolbox.complete), TOOLS)]

    def said_by(self, step: Step) -> list[Message]:
        """What the step wrote or returned. Nothing, when its span does not say."""
        said: list[Message] = []
        notes: dict[str, Any] = {}
        error = None if step.error is None else step.span.status_message or step.error or "unnamed"
        if step.kind == "model" and (step.text is not None or step.calls):
            said = list(self._parts("assistant", step, step)) or [self.message("assistant", "")]
        elif step.kind in ("tool", "retrieval") and (step.result is not None or error):
            text = step.result or error or ""
            result = self.message("result", text, step.tool or step.span.name, failed=bool(error))
            said, error = [self._with_id(result, step.call_id)], None
        elif step.output_missing:
            notes["output"] = NOT_RECORDED
        if error:
            notes["error"] = error
        if facts := step.facts:
            declared = {name: getattr(facts, name) for name in ("claimed_tool", "called_tools", "status", "output")}
            notes |= {name: value for name, value in declared.items() if value is not None and value is not ...}
        return [*said, self.message("note", as_text(notes))] if notes else said

    def ending_of(self, wrapper: Step) -> Message:
        """A short output may be a stop notice, or a tool's result as the answer. A long one repeats the run."""
        notes, whole = {"ended": "after a tool call, with no reply from the model"}, wrapper.read_as_model(wrapper.span)
        if whole and whole.text and len(whole.text) <= _LONGEST_NOTICE:
            notes["output"] = whole.text
        return self.message("note", as_text(notes))

    def message(self, role: Role, text: str, tool: str = "", *, failed: bool = False, writes: bool = False) -> Message:
        pause()
        key = hash((role, text, tool, failed))
        if (message := self._cache.get(key)) is not None:
            self._cache.move_to_end(key)
            return message
        found: list[Secret] = []
        text, is_json = self._readable(role, text, found)
        limit, tool = LONGEST.get(role, LONGEST_OTHER), tool[:200]
        tool = self._mask(tool) if tool and role != "instructions" else tool
        if role == "result" and not failed and len(text) <= 4 * limit and isinstance(self._mask, Masker):
            text = self._mask.mark_returned(tool, text, found)
        text = self._cut_and_marked(text, limit, found)
        tokens = tokens_of_message(tool, text, is_json)
        digest, saved = digest_of_message(role, tool, text), _saved_by_layout(role, text, is_json)
        line = Line(digest, role, tokens, tool=tool, writes=writes, failed=failed, saved=saved)
        secrets = tuple(dict.fromkeys(found))[:MAX_SECRETS] if found else ()
        message = MarkedMessage(line, text, secrets) if secrets else Message(line, text)
        self.bytes_made += size_of(message) - MESSAGE_BYTES
        return self._remember(key, message)

    def _readable(self, role: Role, text: str, found: list[Secret]) -> tuple[str, bool]:
        """Without spaces and escapes, JSON is shorter, and the same wherever it was recorded. Says if it was JSON."""
        if role in ("call", "result", "note") and text[:1] in ("{", "[") and len(text) <= 4 * LONGEST_OTHER:
            # The user's own masks may be written for either form, so they see both.
            if self._has_own_masks and as_text(parse(text)) != text:
                text = self._mark(text, found)
            if isinstance(value := parse(text), dict | list):
                return without_escapes(as_text(value)), True
        if "\\u" not in text or (role in ("user", "assistant") and "`" in text):  # in code, an escape may be the point
            return text, False
        return without_escapes(text), False

    def _with_id(self, message: Message, call_id: str) -> Message:
        if not call_id:
            return message
        key = hash((message.line.digest, message.line.failed, call_id))
        return self._cache.get(key) or self._remember(
            key, replace(message, line=replace(message.line, call_id=call_id[:100]))
        )

    def _remember(self, key: int, message: Message) -> Message:
        self._cache[key] = message
        self._cached_bytes += size_of(message)
        self.bytes_made += MESSAGE_BYTES
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= size_of(self._cache.popitem(last=False)[1])
        return message

    def _parts(self, role: Role, turn: Turn | Step, step: Step) -> Iterator[Message]:
        if text := (turn.text or "").strip() + _MEDIA * turn.has_media:
            yield self.message(role, text)
        for call in turn.calls[:MAX_CALLS]:
            yield self._call(call, step)
        if len(turn.calls) > MAX_CALLS:
            yield self.message(role, f"[{len(turn.calls) - MAX_CALLS} more calls are left out]")

    def _call(self, call: Call, step: Step) -> Message:
        text = NOT_RECORDED if call.arguments is None else _canonical(call.arguments)
        if (message := self._cache.get(hash(("call", text, call.name, False)))) is None:
            writes = step.kind != "retrieval" and effect_of_call(call, step.tools, self._settings) not in READ_ONLY
            message = self.message("call", text, call.name, writes=writes)
        return self._with_id(message, call.id)

    def _cut_and_marked(self, text: str, limit: int, found: list[Secret]) -> str:
        """A cut falls between words, so that it leaves no part of a mark, or of a secret that is known only later."""
        if len(text) <= limit + 2 * _MARGIN:
            return self._mark(text, found)
        tail = limit // 4
        start = self._mark(text[: limit - tail + _MARGIN], found)[: limit - tail]
        end = self._mark(text[-tail - _MARGIN :], found)[-tail:]
        start = start[:-_LONGEST_WORD] + start[-_LONGEST_WORD:].rstrip(_IN_A_WORD + "[")
        end = end[:_LONGEST_WORD].lstrip(_IN_A_WORD + "]") + end[_LONGEST_WORD:]
        return f"{start}[cut {len(text) - len(start) - len(end)} characters]{end}"

    def _mark(self, text: str, found: list[Secret]) -> str:
        return self._mask.mark(text, found) if isinstance(self._mask, Masker) else self._mask(text)


def secrets_in(messages: Sequence[Message]) -> list[Secret]:
    return [secret for message in messages if type(message) is MarkedMessage for secret in message.secrets]


def size_of(message: Message) -> int:
    size = message.text.__sizeof__() + MESSAGE_BYTES
    if type(message) is MarkedMessage:
        size += sum([secret.value.__sizeof__() + MESSAGE_BYTES for secret in message.secrets])
    return size


def changes_between(before: str, after: str) -> str | None:
    """How instructions differ from earlier ones, when that is much shorter than they are, as with a clock in them."""
    old, new = dict.fromkeys(before.splitlines()), dict.fromkeys(after.splitlines())
    changes = [f"- {line}" for line in old if line not in new] + [f"+ {line}" for line in new if line not in old]
    text = "\n".join(["[the instructions above, without the - lines and with the + lines]", *changes])
    return text if before and changes and 2 * len(text) < len(after) else None


def _saved_by_layout(role: Role, text: str, is_json: bool) -> int:
    """The tokens that tables save in a result, and JSON on one line in a reply. Keys and indents are mostly ASCII."""
    if role == "result" and is_json and "}," in text and isinstance(value := parse(text), dict | list):
        with suppress(RecursionError):
            return max(0, len(text) - len(as_text(tabulated(value)))) // 4
    if role == "assistant" and "\n " in text:
        return (len(as_text([text])) - len(as_text([without_indents(text)]))) // 4
    return 0


def _answered(waiting: list[Call], result: Turn) -> str:
    """The name of the call that a result answers: by id, or else in order."""
    for index, call in enumerate(waiting):
        if call.id and call.id == result.call_id:
            return waiting.pop(index).name
    return waiting.pop(0).name if waiting else ""


def _canonical(arguments: Any) -> str:
    try:
        return arguments if isinstance(arguments, str) else _sorted_json(arguments).decode()
    except (ValueError, TypeError):  # half a surrogate pair, or keys that are not text
        return as_text(arguments)
