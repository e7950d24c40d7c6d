"""Reads the value that follows a name, and says whether it looks like a secret.

The less the name and the tie between them say, the more the value itself must look the part.
"""

import re
from enum import Enum, auto

from otel_gate.evidence.masking.lists import words
from otel_gate.model.placeholders import Place


class SecretKind(Enum):
    """What a name promises, and so what its value must look like."""

    PASSWORD = auto()  # anything
    TOKEN = auto()  # letters mixed with digits or signs
    KEY = auto()  # long and random
    PIN = auto()  # a few digits


class ValueSyntax(Enum):
    ARGUMENT = auto()  # --password X
    ASSIGNED = auto()  # password: X
    BELOW = auto()  # password:, and X indented on the next line
    SAID = auto()  # the password for root is X
    NEAR = auto()  # password X


# JSON inside JSON escapes its quotes and line breaks again at each level.
QUOTE = r"""\\{0,15}+["'`]"""
LINE_BREAK = r"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)"

_INSPECTED_LENGTH = 256  # characters by which a value is judged
_STRING_END = r'\\*+"\s*+(?:[,:}\]]|\Z)'
_OPENING = re.compile(rf"(?P<list>\[(?:\s|{LINE_BREAK}){{0,40}}+(?={QUOTE}))?(?:(?i:basic|bearer|token) |\*\*(?=\w))?")
_NEXT_ITEM = re.compile(rf"{QUOTE},(?:\s|{LINE_BREAK}){{0,40}}+(?={QUOTE})")
_QUOTED = re.compile(
    r"""[bru@]?(?P<escape>\\{0,15}+)(?:
        "(?:"")?(?i:basic\ |bearer\ |token\ )?
            (?P<double>(?:[^\\"\n]++|(?P=escape)\\(?P=escape)[\\"]|\\++[^"\\])*+)(?=(?P=escape)"|\\*\Z)
      | (?P<mark>['`])(?i:basic\ |bearer\ |token\ )?
            (?P<single>(?:[^\\"'`\n]++|(?!(?P=escape)(?P=mark)|%s)\\*+[^\\\n])*+)(?=(?P=escape)(?P=mark)|\\*\Z)
    )""".replace("%s", _STRING_END),
    re.VERBOSE,
)
_BARE = re.compile(
    r"""(?:[^\s"'`\\<,;&\u3000-\u9fff\uff00-\uffef]++
      | <(?!/|br) | (?<=\w)'(?=\w) | [,;&](?![\w.\ -]{1,30}[=:]|[\s&]) | \\++[^\snrt"'`\\]
    )++""",
    re.VERBOSE,
)
_JSON_SCALAR = re.compile(r"[^\s\"'`\\,{}\[\]]++")
_AFTER_A_STRING = re.compile(r"[\s,:;)}\]]|\\+n")  # a quote before one of these closes a string, and opens none
_IS_A_KEY = re.compile(rf"{QUOTE} ?:|:(?:\s|\\+n|\Z)")
_END_OF_LINE = re.compile(rf"{QUOTE}|[ \t]*+(?:{LINE_BREAK}|</|\Z|#)")
_END_OF_CLAUSE = re.compile(rf"[.,;!)]|{_END_OF_LINE.pattern}")

_ORDINARY, _PROSE = words("never_secret"), words("prose")
_DUMMY_VALUE = re.compile(
    r"""\[masked.* | \W*(?i:redacted|hidden|filtered).* | [\W_xX]* | .*(?:\*{4}|\.{3}|…).*     # hidden already
      | (?i:your|insert|replace)[_\ -].* | <[A-Za-z_\ -]+>? | \[[a-z_\ ]+\]*                    # to be filled in
      | \$[{(].* | \$[A-Z_][A-Z_\d]* | \$[a-z_]+ | [A-Z][A-Z\d_]*_(?:KEY|TOKEN|SECRET|PASS\w*)  # a variable
      | [#%]?\{[\w\ {].* | %\(?\w*\)?[sdvr%] | \+.*\+ | ![A-Za-z]{3,6}                         # a template
      | --?[a-z-]+ | \d>.*                                                                     # more of a command
      | (?:[~.]*/[a-z._-]+|[A-Z]:\\)(?:[/\\].*)? | [a-z]+://.* | arn:.*                        # where it is kept
    """,
    re.VERBOSE,
)
_CODE = re.compile(
    r"""[*&!(\[{]*[A-Za-z_$][\w$]*(?:(?:\??\.|::|->)[A-Za-z_]\w*)*
        (?: [(\[<](?:[A-Za-z_.,*()\[\]<>]*|\d{1,4}|\d{0,4}[)\]].*|[a-z_]+=.*)  # a call or an index
          | (?:\??\.|::|->)[A-Za-z_]+                                         # an attribute
          | (?:Str|String|Bytes|Type|Error)                                   # a type
        )""",
    re.VERBOSE,
)
_OTHER_THING = re.compile(
    r"""[\w.+-]+@[\w-]+\.[a-z.]+ | [\w./-]+\.[a-z]{2,4}        # an e-mail address, a file or a host
      | \d{4}-\d\d-\d\d.* | \d+-?[a-z-]+ | v?[\d.]+\.\d+       # a date, a measure or a version
      | [a-z-]+=                                               # the next attribute of a tag
    """,
    re.VERBOSE,
)
_DESCRIBES = re.compile(r"[A-Za-z-]*(?:ed|ing|ble|ive|ent|ant|al|ly|ous|ory|ary|ful|less|ion|ic|n't)")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


def secrets_at(
    text: str, at: int, kind: SecretKind, syntax: ValueSyntax, name: str = "", link: str = ""
) -> list[Place]:
    """The value at `at`, or the items of a list there, as far as they are secrets. `link` is the text of the tie."""
    opening = _OPENING.match(text, at)
    assert opening  # it matches the empty string
    if kind is SecretKind.KEY and opening[0].endswith(" ") and syntax is ValueSyntax.ASSIGNED and not opening["list"]:
        kind = SecretKind.TOKEN  # a scheme, such as Basic, says what follows
    elif kind is SecretKind.TOKEN and syntax is ValueSyntax.NEAR:
        kind = SecretKind.KEY  # "pass force_zip64"
    place = _quoted(text, opening.end(), kind, syntax, name, link) or _bare(
        text, opening.end(), kind, syntax, name, link
    )
    places = []
    while place:
        places.append(place)
        comma = opening["list"] and _NEXT_ITEM.match(text, place[1])
        place = _quoted(text, comma.end(), kind, syntax, name, link) if comma else None
    return places


def is_secret(value: str, kind: SecretKind, name: str, may_be_word: bool = True) -> bool:
    value = value[:_INSPECTED_LENGTH]
    if kind is SecretKind.PIN:
        return value.isdigit() and 3 <= len(value) <= 8
    if len(value) < 4 or is_dummy_value(value):
        return False
    if kind is SecretKind.PASSWORD and may_be_word:
        said = value.lower().rstrip(".").split()
        is_prose = len(said) > 1 and not _PROSE.isdisjoint(said)
        return not is_prose and not _letters(name).endswith(_letters(value) or " ")
    if " " in value or _OTHER_THING.fullmatch(value):
        return False
    if kind is SecretKind.PASSWORD:
        return _is_random(value) or (len(value) >= 6 and (value.isdigit() or _is_mixed(value)))
    return _is_random(value) or (kind is SecretKind.TOKEN and len(value) >= 8 and _is_mixed(value))


def is_dummy_value(value: str) -> bool:
    """Whether a value only stands for a secret or describes it: ${PASSWORD}, <your key>, ****, null."""
    return value.lower() in _ORDINARY or bool(_DUMMY_VALUE.fullmatch(value[:_INSPECTED_LENGTH]))


def _quoted(text: str, at: int, kind: SecretKind, syntax: ValueSyntax, name: str, link: str) -> Place | None:
    glance = _QUOTED.match(text, at, at + _INSPECTED_LENGTH)
    if not glance:
        return None
    group = "single" if glance["mark"] else "double"
    quote = glance["escape"] + (glance["mark"] or '"')
    if _AFTER_A_STRING.match(glance[group]) and re.findall(QUOTE, link).count(quote) % 2 == 0:
        return None
    if syntax is ValueSyntax.NEAR and _IS_A_KEY.match(text, glance.end()):
        return None
    if kind is SecretKind.KEY and text.endswith(" ", at, glance.start(group)):
        kind = SecretKind.TOKEN
    if not is_secret(glance[group], kind, name, may_be_word=syntax is not ValueSyntax.NEAR):
        return None
    return (_QUOTED.match(text, at) or glance).span(group)


def _bare(text: str, at: int, kind: SecretKind, syntax: ValueSyntax, name: str, link: str) -> Place | None:
    pattern = _JSON_SCALAR if link.rstrip().endswith(('":', '" :')) else _BARE
    glance = pattern.match(text, at, at + _INSPECTED_LENGTH)
    if not glance:
        return None
    value = _trimmed(glance[0])
    end = at + len(value)
    is_setting = link == "=" and name.rpartition(" ")[2].isupper() and "(" not in value  # as in a shell
    if (_CODE.fullmatch(value) and not is_setting and not _is_random(value)) or text.startswith(("(", "()"), end):
        return None
    if text.startswith(":", end) and _IS_A_KEY.match(text, end):
        return None
    if syntax is ValueSyntax.BELOW and not _END_OF_LINE.match(text, end):
        return None
    if not is_secret(value, kind, name, is_setting or _may_be_word(text, value, end, syntax, link)):
        return None
    return at, at + len(_trimmed((pattern.match(text, at) or glance)[0]))


def _may_be_word(text: str, value: str, end: int, syntax: ValueSyntax, link: str) -> bool:
    """Whether a plain word here is the password itself, and not a variable or the start of a sentence."""
    if syntax is ValueSyntax.SAID:
        is_grammar = link.endswith((" to ", " as ")) or len(value) < 6 or _DESCRIBES.fullmatch(value)
        return not is_grammar and bool(_END_OF_CLAUSE.match(text, end))
    if syntax is ValueSyntax.ASSIGNED and value.replace("-", "").isidentifier() and not _is_mixed(value):
        if link == "=":
            return "_" not in value and not text.startswith((",", ")"), end)
        return bool(_END_OF_LINE.match(text, end)) and ("=" not in link or value.isalpha())
    return syntax is not ValueSyntax.NEAR


def _trimmed(value: str) -> str:
    """Without the punctuation of the sentence or code around it."""
    trimmed = value.rstrip(".,;:)]}").removesuffix("**")
    return value if trimmed.endswith("\\") else trimmed


def _letters(text: str) -> str:
    return re.sub(r"[\s_.:-]", "", text).lower()


def _is_mixed(value: str) -> bool:
    return bool(re.search(r"[^\W\d_]", value) and re.search(r"[\d!@#$%^&*+=~]", value))


def _is_random(value: str) -> bool:
    """Words are long runs of one class of character. Random text changes class every two or three."""
    runs = re.findall(r"[A-Za-z0-9]{8,}", value)
    if len(value) < 16 or not runs:
        return False
    if any(len(run) >= 20 and (run.islower() or run.isupper()) and _is_mixed(run) for run in runs):
        return True
    return sum(map(len, runs)) < 3 * len(_PIECE.findall(" ".join(runs))) or bool(re.fullmatch(r"[\da-f-]{32,}", value))
