"""Knows a sensitive name, and the ways in which text ties a value to it."""

import re
from functools import lru_cache

from otel_gate.evidence.masking.lists import LISTS, words
from otel_gate.evidence.masking.tables import secrets_below
from otel_gate.evidence.masking.values import LINE_BREAK, QUOTE, SecretKind, ValueSyntax, secrets_at
from otel_gate.model.placeholders import Place

LONGEST = 48  # characters of a name that are read on each side of its hint

_NAMES = {
    name.strip(): SecretKind[kind.upper()] for kind, listed in LISTS["names"].items() for name in listed.split(",")
}
HINTS = {name.split()[-1] for name in _NAMES}
_KINDS = {name.replace(" ", ""): kind for name, kind in _NAMES.items()}
# These also count at the end of a longer word, as in PGPASSWORD. "key" and "pass" do not: "monkey", "bypass".
_ENDINGS = sorted((name for name in _KINDS if len(name) > 4 or not name.isascii()), key=len, reverse=True)
_HARMLESS, _SAME, _ABOUT = words("harmless_before"), words("same_after"), words("about_after")

_NAME_END = re.compile(rf"s?+(?![a-z])(?:[.-]?\w){{0,{LONGEST}}}+", re.ASCII)  # "tokenizer" and "path" say nothing
_NAME_START_REVERSED = re.compile(r"(?:[\w.-](?!\\))*+(?: (?:\w(?!\\))++){0,2}", re.ASCII)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")

_SPACE = r"(?:[ \t]|\\{1,8}t){0,40}+"
_CLOSE = (
    rf"(?:(?!'s ){QUOTE}|[\])*?]|</\w{{1,20}}>| \([\w ]{{1,30}}\)){{0,4}}+"  # what may follow a name: "], ** or </b>
)
_TYPE = rf"(?:: ?[A-Za-z&][\w\[\].<>]{{0,30}}+(?: \| \w{{1,20}})?(?= = |={QUOTE})| string(?= = ))?"
_EQUALS = rf"{_CLOSE}{_TYPE}{_SPACE}(?::=|=>|->|(?<=\w):-|={{1,3}}|[:\uff1a])(?:\*\*|</\w{{1,20}}>)?{_SPACE}"
_ABOUT_WHAT = rf"(?: (?:{'|'.join(words('leads'))})(?: [^\s\\\"]{{0,40}}[^\s\\\".,;?!]){{0,6}}?)?"
_IS = "|".join(words("is"))
_SYNTAXES = [
    (syntax, re.compile(pattern))
    for syntax, pattern in [
        (ValueSyntax.ASSIGNED, _EQUALS),
        (
            ValueSyntax.ASSIGNED,
            rf"(?:{QUOTE})?(?: [\w:]{{1,30}}={QUOTE}[^\\\"'<>]{{0,200}}{QUOTE}){{0,4}}>(?=[^<]{{1,200}}</)",
        ),
        # The name is itself a value, beside a field called "value".
        (
            ValueSyntax.ASSIGNED,
            rf"{_CLOSE}(?:[\s,{{<]|{LINE_BREAK}|{QUOTE}|(?i:type)\W{{1,8}}\w{{1,20}}){{1,60}}+"
            rf"(?i:\w{{0,12}}value|default|text|string){_CLOSE}{_SPACE}[:=>]{_SPACE}",
        ),
        (ValueSyntax.BELOW, rf"{_EQUALS}(?:[|>]-?)?{LINE_BREAK}(?=[ \t]){_SPACE}(?:- )?"),
        (ValueSyntax.SAID, rf"{_CLOSE}{_ABOUT_WHAT}(?: (?:{_IS})(?: now)?:? |'s |: | ?[是为は][:\uff1a]?){_SPACE}"),
        (
            ValueSyntax.NEAR,
            rf"{_CLOSE}{_ABOUT_WHAT}(?: (?:{_IS}))?:(?:\*\*)?{_SPACE}(?:{LINE_BREAK}|```){{1,4}}{_SPACE}",
        ),
        # An argument or a default: setPassword("..."), getenv("PASSWORD", "..."), password = Secret("...").
        (
            ValueSyntax.NEAR,
            rf"(?:{_EQUALS}(?:new )?(?:\w{{1,20}}\.)?[A-Z][\w.:]{{1,30}})?\((?:\w{{1,12}}=)?(?={QUOTE})",
        ),
        (ValueSyntax.NEAR, rf"{_CLOSE}{_SPACE}(?:,|\|\||\?\?|or){_SPACE}(?:default=)?(?={QUOTE})"),
        (ValueSyntax.NEAR, rf"{_CLOSE}(?=[ \t]){_SPACE}(?:[|\u2013\u2014-] {_SPACE})?"),
    ]
]
_OPENS = re.compile(QUOTE)
_FLAG = re.compile(r"(?:^| )--?[\w-]+\Z")


def secrets_beside(text: str, start: int, end: int) -> list[Place]:
    """The secrets that belong to the name of which text[start:end] is a part."""
    if not (rest := _NAME_END.match(text, end)):
        return []
    lead = _NAME_START_REVERSED.match(text[max(0, start - LONGEST) : start][::-1])
    assert lead  # it matches the empty string
    name = text[start - lead.end() : rest.end()]
    if (kind := kind_of(name)) is None:
        return []
    if column := secrets_below(text, rest.end(), kind, name):
        return column
    for syntax, pattern in _SYNTAXES:
        if link := pattern.match(text, rest.end()):
            # After a mere space, a flag or quotes show that a value follows.
            is_argument = link[0].isspace() and (_FLAG.search(name) or _OPENS.match(text, link.end()))
            if places := secrets_at(
                text, link.end(), kind, ValueSyntax.ARGUMENT if is_argument else syntax, name, link[0]
            ):
                return places
    return []


@lru_cache(maxsize=4096)
def kind_of(name: str) -> SecretKind | None:
    """What a name says of its value. Its last telling word decides, together with the words on either side."""
    parts = words_of(name)
    for at in reversed(range(len(parts))):
        if kind := _kind_of_last(parts[: at + 1]):
            after = set(parts[at + 1 :]) - _SAME
            if after & _ABOUT or (at and parts[at - 1] in _HARMLESS and kind is not SecretKind.PASSWORD):
                return None
            return SecretKind.KEY if after else kind
    return None


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", _CAMEL_HUMP.sub(" ", name).lower())


def _kind_of_last(parts: list[str]) -> SecretKind | None:
    for length in (3, 2, 1):
        phrase = "".join(parts[-length:])
        if kind := _KINDS.get(phrase) or _KINDS.get(phrase.removesuffix("s")):
            return kind
    return next((_KINDS[ending] for ending in _ENDINGS if parts[-1].endswith(ending)), None)
