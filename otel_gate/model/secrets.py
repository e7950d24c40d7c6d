"""A value that is known to be secret. It is kept in memory alone, so that it can be masked where nothing names it."""

import json
import os
import re
from hashlib import blake2b
from urllib.parse import quote

from msgspec import Struct

LONGEST_SECRET = 4_096  # characters. A longer one is masked only where it is found.
_ESCAPED_LEVELS = 3  # of JSON inside JSON
_GROUPED_NUMBER = re.compile(r"(?:[A-Z]{2}\d\d|\d{4})(?:[ -][A-Z\d]{1,6}){2,8}")  # a card number or an IBAN
_LETTERS = bytes(ord("a") + byte % 26 for byte in range(256))  # digits might match a user's pattern
_KEY = os.urandom(16)


class Secret(Struct, frozen=True, gc=False):
    mark: str  # stands in its place until its conversation gives it a number; keyed for this process, and never stored
    value: str

    def __repr__(self) -> str:
        return self.mark


KnownSecrets = tuple[Secret, ...]


def secret_of(written: str) -> Secret:
    """The same however it is escaped, or its digits are grouped."""
    value = re.sub("[ -]", "", written) if _GROUPED_NUMBER.fullmatch(written) else _unescaped(written)
    data = value.encode(errors="replace")
    tag = blake2b(data, key=_KEY, digest_size=12).digest().translate(_LETTERS).decode()
    return Secret(f"[masked:~{tag}]", data.decode() if len(value) <= LONGEST_SECRET else blake2b(data).hexdigest())


def forms_of(value: str) -> list[str]:
    """The ways in which a message may write it."""
    forms = [value]
    for _ in range(_ESCAPED_LEVELS):
        forms.append(json.dumps(forms[-1], ensure_ascii=False)[1:-1])
    return list(dict.fromkeys([*forms, json.dumps(value)[1:-1], quote(value, safe="")]))


def _unescaped(text: str) -> str:
    for _ in range(_ESCAPED_LEVELS if "\\" in text else 0):
        try:
            text = json.loads(f'"{text}"')
        except ValueError:
            break
    return text
