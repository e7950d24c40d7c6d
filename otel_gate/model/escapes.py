r"""Decoding escapes such as \u60a8 in JSON that is not parsed: it is long, cut, or inside other text."""

import re

from otel_gate.model.pacing import pause

_DECODED = 350_000  # characters at each end of a text, which is more than a message keeps of it

# JSON inside JSON has 1, 3 or 7 backslashes before a quote, and 2, 4 or 8 in an escape.
_OPENING = re.compile(r"""(?:[{\[](?:\s|\\++n){0,40}+|\A)(\\{0,7}+)["']""")
_ESCAPE = re.compile(r"(\\++)(?:u(?:(d[89ab][\da-f]{2})\1u(d[c-f][\da-f]{2})|([\da-f]{4})))?", re.IGNORECASE)


def without_escapes(text: str) -> str:
    """Those that JSON needs, for quotes, backslashes and control characters, are kept."""
    if "\\u" not in text:
        return text
    starts: dict[int, int] = {}  # where JSON first opens, by the number of backslashes in its escapes
    for opening in _OPENING.finditer(text, 0, _DECODED):
        starts.setdefault(len(opening[1]) + 1, opening.start())

    def decoded(escape: re.Match[str]) -> str:
        slashes, high, low, single = escape.groups()
        own = len(slashes) & -len(slashes)  # any others stand for backslashes in the text
        if not (high or single) or escape[0][len(slashes)] != "u" or starts.get(own, len(text)) > escape.start():
            return escape[0]
        character = bytes.fromhex(single or high + low).decode("utf-16-be", "ignore")
        is_needed = character < " " or character in '"\\' or "\x7f" <= character < "\xa0"
        return escape[0] if is_needed else slashes[own:] + character

    if not starts:
        return text
    parts, done = [], 0
    for start, end in [(0, len(text))] if len(text) <= 2 * _DECODED else [(0, _DECODED), (-_DECODED, len(text))]:
        for escape in _ESCAPE.finditer(text, start % len(text), end):
            parts += [text[done : escape.start()], decoded(escape)]
            done = escape.end()
            pause()
    return "".join([*parts, text[done:]])
