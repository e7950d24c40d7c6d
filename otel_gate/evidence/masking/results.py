"""Finds the secrets in what a tool returned, when the tool's own name is a sensitive one."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any

from otel_gate.evidence.masking.lists import words
from otel_gate.evidence.masking.names import LONGEST, kind_of, words_of
from otel_gate.evidence.masking.values import SecretKind, is_secret
from otel_gate.model.values import NOT_JSON, parse

_MOST_VALUES, _DEEPEST = 200, 6
_FETCHES, _LISTS, _FAILURES = words("fetches"), words("lists"), words("failures")
_HOLDS, _ABOUT = words("holds_the_value"), words("about_after") | words("about_a_result")
_QUALIFIES, _VAULTS = words("qualifies_a_tool"), words("vaults")
_KEEPS = _VAULTS | words("keeps")
_WORD = re.compile(r"""[^\s"'`,;]*[^\s"'`,;.:]""")


def secrets_returned(tool: str, text: str) -> list[str]:
    """`get_password` may return any word. From `reset_password`, a value must look the part."""
    if (kind := _kind_of_tool(tool)) is None or not _LISTS.isdisjoint(said := words_of(tool)):
        return []
    fetches = len(said) == 1 or not _FETCHES.isdisjoint(said)
    parsed = parse(text)
    found = []
    for key, value in _values(parsed if isinstance(parsed, dict | list | str) else text, "", _DEEPEST):
        is_the_value = _HOLDS.issuperset(words_of(key))
        if is_the_value or (fetches and kind is not SecretKind.PIN and _ABOUT.isdisjoint(words_of(key))):
            found += _secrets_in(value.strip(), kind, tool, may_be_word=fetches and is_the_value)
        if len(found) >= _MOST_VALUES:
            break
    return found


@lru_cache(maxsize=1024)
def _kind_of_tool(tool: str) -> SecretKind | None:
    """Without what says where from, or how: get_secret_by_name, secrets_manager_read."""
    said = takewhile(lambda word: word not in _QUALIFIES, words_of(tool[-2 * LONGEST :]))
    name = " ".join(word for word in said if word not in _FETCHES and word not in _KEEPS)
    if (kind := kind_of(name)) is None and name in ("", "item") and not _VAULTS.isdisjoint(words_of(tool)):
        return SecretKind.PASSWORD
    return kind


def _secrets_in(value: str, kind: SecretKind, tool: str, may_be_word: bool) -> list[str]:
    """The whole of it or, in a sentence, the words that look the part."""
    if not _FAILURES.isdisjoint(words_of(value[:100])) and " " in value:
        return []
    if is_secret(value, kind, tool, may_be_word) and ": " not in value and value.lower() not in _FAILURES:
        return [value]
    return [word for word in _WORD.findall(value[:2_000]) if is_secret(word, kind, tool, may_be_word=False)]


def _values(value: Any, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and value[:1] == "{" and (inner := parse(value)) is not NOT_JSON:
        value = inner
    if type(value) in (str, int):
        yield key, str(value)
    elif isinstance(value, dict | list) and depth:
        for name, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
            yield from _values(item, name, depth - 1)
