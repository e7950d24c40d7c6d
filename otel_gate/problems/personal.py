"""Keeping names and ids out of titles and patterns, which outlive the conversations and cannot be erased with them."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from otel_gate.model.conversation import Conversation, Texts
from otel_gate.model.pattern import Pattern

LEFT_OUT = "…"

_WORD = re.compile(r"\w+")
_TOKEN = re.compile(r"\w+(?:[-.@:/+]+\w+)*")
_ADDRESS = re.compile(r"\w@\w|://\w|\d{5}")
_QUOTED = re.compile(r"""(?<!\w)(["'`])[^"'`]*\1(?!\w)""")
_LEFT_OUT_RUN = re.compile(rf"[#$]?{LEFT_OUT}(?:[\s,#$]*{LEFT_OUT})*")
_SYNTAX = re.compile(r"\\[pP]\{\w+\}|\\[A-Za-z]|\[(?:\\.|[^]\\])*\]|\{\d*,?\d*\}|\(\?[\w-]*[:)]")


class Source:
    """The words of one conversation. Its instructions' and its tools' names are the agent's, and nobody's own."""

    def __init__(self, conversation: Conversation, texts: Texts) -> None:
        self.person = conversation.end_user or conversation.key
        self._lines, self._texts = conversation.lines, texts

    @cached_property
    def words(self) -> set[str]:
        return self.of_roles("user", "assistant", "call", "result", "note", "system")

    @cached_property
    def tools(self) -> set[str]:
        return words_in(" ".join({line.tool for line in self._lines}))

    def of_roles(self, *roles: str) -> set[str]:
        return words_in(" ".join(self._texts.get(line.digest, "") for line in self._lines if line.role in roles))


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def without_names(text: str, sources: Iterable[Source], sentences: Iterable[str]) -> str:
    """A model's `text`, without what looks like a name or an id and is in the conversations that it is about.

    A first word is taken for a name only if the `sentences` that the model read have it capitalised further on.
    """
    theirs = {word for each in sources for word in (each.words | each.of_roles("instructions")) - each.tools}
    capitalised = {word for each in sentences for word in _WORD.findall(each)[1:] if word.istitle()}

    def checked(token: re.Match[str]) -> str:
        word = token[0]
        is_name = word.istitle() and (token.start() > 0 or word in capitalised)
        is_suspect = is_name or not word.isascii() or any(map(str.isdigit, word))
        return LEFT_OUT if _ADDRESS.search(word) or (is_suspect and words_in(word) <= theirs) else word

    return _LEFT_OUT_RUN.sub(LEFT_OUT, _TOKEN.sub(checked, text))


def without_values(error: str, arguments: Collection[str], said: Collection[str]) -> str:
    """An error without what differs from one occurrence to the next.

    That is quotations, ids and numbers, the words of the call's `arguments`, and the names that the user `said`.
    """

    def checked(token: re.Match[str]) -> str:
        word, parts = token[0], words_in(token[0])
        is_name = word.istitle() and token.start() > 0 and parts.issubset(said)
        is_value = is_name or parts.issubset(arguments) or _ADDRESS.search(word) or "/" in word
        return LEFT_OUT if is_value or any(map(str.isdigit, word)) else word

    return _LEFT_OUT_RUN.sub(LEFT_OUT, _TOKEN.sub(checked, _QUOTED.sub(LEFT_OUT, error)))


def personal_literals(pattern: Pattern, sources: Collection[Source]) -> list[str]:
    """The addresses and long numbers that it spells out, and its words that only one person's conversations have."""
    spelled = " ".join(_SYNTAX.sub(" ", each).replace("\\", "") for each in pattern.expressions.values())
    found = {token for token in _TOKEN.findall(spelled) if re.search(r"\w@\w|\d{5}", token)}
    for word in words_in(spelled):
        owners = {each.person for each in sources if word in each.words and word not in each.tools}
        if len(owners) == 1 and (len(word) > 2 or not word.isascii()):
            found.add(word)
    return sorted(found)
