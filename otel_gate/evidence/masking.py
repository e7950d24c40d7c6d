"""Masks keys, tokens and card numbers in text that is about to be stored or sent to a judge."""

import re
from collections.abc import Callable

import ahocorasick

from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings, load_function

MASK = "[masked]"

_KINDS_OF_KEY = ("api", "access", "private", "secret", "account", "encryption", "signing", "master", "subscription")
_NAMES = (
    rf"(?:(?:{'|'.join(_KINDS_OF_KEY)})[_ -]?keys?|secret|credentials?"
    r"|passw(?:or)?d|pwd(?!=/)|passphrase|token|authorization|cookie)"
)
_QUOTE = r"""\\{0,15}["']"""  # JSON inside JSON escapes its quotes again at each level
_IS = r"[ \t]{0,20}[:=][ \t]{0,20}"
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
_PREFIXES = ("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-", "xai-", "nvapi-", "whsec_", "ya29.")
_NAME_HINTS = (
    *(f"{kind}{between}key" for kind in _KINDS_OF_KEY for between in ("", "_", " ", "-")),
    *("secret", "credential", "passw", "pwd", "passphrase", "token", "authorization", "cookie"),
)
# Each pattern follows the lower-case hints, one of which the text must hold. Most text holds none, and one pass
# for all the hints is many times quicker than the patterns. Group 1, if there is one, is kept.
_SECRETS = [
    (("private key",), r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?s:.*?)(?:-----END [A-Z ]{0,40}-----|\Z)"),
    (("sk-", "k_live_", "k_test_"), rf"{_WORD_START}(?:sk-|[sr]k_live_|[sr]k_test_)[\w-]{{16,}}"),
    (("akia", "asia", "aiza"), r"(?:A[KS]IA[0-9A-Z]{16}(?![0-9A-Z])|AIza[\w-]{30,})"),
    ((*_PREFIXES, "xox"), rf"(?:{'|'.join(map(re.escape, _PREFIXES))}|xox[a-z]-)[\w-]{{16,}}"),
    (("hf_", "gsk_", "npm_", "sg."), r"(?:hf_|gsk_|npm_)[A-Za-z0-9]{30,}|SG\.[\w-]{22}\.[\w-]{20,}"),
    (("eyj",), r"(?:(?<![\w-])|(?<=\\[nt]))eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*"),
    (
        ("bearer ", "authorization"),
        rf"(?i)(bearer |authorization(?:{_QUOTE})?{_IS}(?:{_QUOTE})?(?:basic|token|apikey) )"
        r"(?=[a-z]{0,30}[^a-z\s]|\w{20})[\w.~+/=-]{12,}",
    ),
    (("://",), r"(://[^\s:/@\"]{0,100}:)[^\s/\"]{1,200}(?=@)"),
    (("key=", "sig=", "signature="), r"(?i)([?&](?:key|sig|[\w-]{0,10}signature)=)[\w%.+/=-]{16,}"),
    (("hooks.slack.com",), r"(hooks\.slack\.com/services/)[\w/]+"),
    (("curl",), r"""( (?:-u|--user) ["']?[^\s:]{1,100}:)[^\s"'\\]+"""),
    (("cookie:",), r"""(?i)(cookie: )(?=[\w.-]{1,100}=)[^\n"'\\]+"""),
    (("cvv", "cvc"), rf"(?i)(cv[vc]2?(?:{_QUOTE})?{_IS}(?:{_QUOTE})?)\d{{3,4}}\b"),
    # A quoted value under a telling name, up to the same quote. The name may be a "name" beside a "value".
    (
        _NAME_HINTS,
        rf"(?i)({_NAMES}(?:{_QUOTE}, ?{_QUOTE}value)?(?:{_QUOTE})?{_IS}\[?({_QUOTE}))"
        r"(?!\[masked|(?:bearer|basic|token) \[masked)(?:(?!(?<!\\)\2|\\n).){4,}+",
    ),
    # A bare value. One of letters alone may be prose, unless it is long, assigned or the end of its line.
    (
        _NAME_HINTS,
        rf"(?i)({_NAMES}(?:{_QUOTE}: ?(?=\d)|>|=|(?:{_IS}|(?<=password) is )"
        r"(?=[a-z]{0,30}(?:[^a-z\s.,;]|\n|$)|\w{16}))"
        rf"|(?<![\w-])--[\w-]{{0,20}}?{_NAMES} (?!-))(?!\[masked)[^\s\"'\\,;&<}}]{{6,}}",
    ),
]
_COMPILED = [(hints, re.compile(pattern)) for hints, pattern in _SECRETS]
_HINTS = ahocorasick.Automaton()
for _hint in {hint for hints, _ in _SECRETS for hint in hints}:
    _HINTS.add_word(_hint, _hint)
_HINTS.make_automaton()
_CARD = re.compile(r"(?<!\d)(?<!\d\.)[2-6]\d{3}(?:\d{9,15}|([ -])\d{4}\1\d{4}\1\d{4}|[ -]\d{6}[ -]\d{4,5})(?!\d)")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def masker(settings: Settings) -> Callable[[str], str]:
    """The built-in masks, unless switched off, then the user's patterns, then the user's function."""
    stages: list[Callable[[str], str]] = [_mask_secrets] if settings.mask else []
    for pattern in settings.mask_patterns:
        try:
            compiled = re.compile(pattern)
        except re.error as error:
            raise SettingsError(f"mask_patterns: {pattern!r}: {error}") from error
        stages.append(lambda text, compiled=compiled: compiled.sub(MASK, text))  # type: ignore[misc]
    if settings.mask_function is not None:
        stages.append(load_function(settings.mask_function, "mask_function"))

    def mask(text: str) -> str:
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # half a surrogate pair cannot be stored
        for stage in stages:
            text = stage(text)
        return text

    return mask


def _mask_secrets(text: str) -> str:
    if found := {hint for _, hint in _HINTS.iter(text.lower())}:
        for hints, pattern in _COMPILED:
            if not found.isdisjoint(hints):
                text = pattern.sub(_masked, text)
    if b"0000000000000" in text.encode().translate(_DIGITS_AS_ZERO, b" -"):
        text = _CARD.sub(lambda match: MASK if _passes_luhn(match[0]) else match[0], text)
    return text


def _masked(match: re.Match[str]) -> str:
    return (match[1] if match.lastindex else "") + MASK


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0
