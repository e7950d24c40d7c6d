"""The three kinds of question, which encode to Jev's JSON, and the limits on a request."""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec import Struct

from otel_gate.judge.errors import InvalidRequest, TooLong

MAX_QUESTIONS = 400
MAX_OPTIONS = 255
MAX_LEVELS = 10
MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 64

Content = str | dict[str, Any] | list[Any]


class _QuestionBase(Struct, frozen=True, tag_field="type", omit_defaults=True, forbid_unknown_fields=True):
    instructions: Content | None = None


class YesNo(_QuestionBase, frozen=True, tag="noul"):
    """`criteria` may say what counts as "true" and as "false"."""

    criteria: dict[Literal["true", "false"], Content | None] | None = None

    def __post_init__(self) -> None:
        if not self.instructions and not any((self.criteria or {}).values()):
            raise InvalidRequest("a yes/no question needs instructions or criteria")


class Choice(_QuestionBase, frozen=True, tag="choice"):
    """`criteria` maps each option to a description, or to None."""

    criteria: dict[str, Content | None] = {}

    def __post_init__(self) -> None:
        if not isinstance(self.criteria, Mapping) or not 1 <= len(self.criteria) <= MAX_OPTIONS:
            raise InvalidRequest(f"a choice needs criteria that map 1 to {MAX_OPTIONS} options to descriptions")


class Score(_QuestionBase, frozen=True, tag="score"):
    """`criteria` describes the levels, from level 0 up."""

    criteria: list[Content] = []

    def __post_init__(self) -> None:
        if not isinstance(self.criteria, list | tuple) or not 1 <= len(self.criteria) <= MAX_LEVELS:
            raise InvalidRequest(f"a score needs criteria that list 1 to {MAX_LEVELS} levels")


Question = YesNo | Choice | Score
Questions = Mapping[str, Question]


def parse_questions(source: Any) -> dict[str, Question]:
    """Read Jev's `{name: {type, instructions, criteria}}`, given as JSON text or as decoded data."""
    named = decode(source, "questions") if isinstance(source, str | bytes) else source
    if not isinstance(named, Mapping) or not 1 <= len(named) <= MAX_QUESTIONS:
        raise InvalidRequest(f"questions: expected an object with 1 to {MAX_QUESTIONS} named questions")
    questions = {}
    for name, question in _plain(dict(named), "questions").items():
        try:
            questions[name] = msgspec.convert(question, Question)
        except (msgspec.ValidationError, InvalidRequest) as error:
            raise InvalidRequest(f"question {name[:80]!r}: {error}") from None
    return questions


def parse_state(state: Any) -> Content:
    plain = _plain(state, "state")
    if not isinstance(plain, str | dict | list):
        raise InvalidRequest("state: expected text, an object or a list")
    return plain


def decode(source: str | bytes, what: str) -> Any:
    try:
        return msgspec.json.decode(source)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what}: not JSON ({error})") from None


def _plain(value: Any, what: str) -> Any:
    """`value` as JSON data within the limits."""
    try:
        encoded = msgspec.json.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"{what}: cannot be written as JSON ({type(error).__name__})") from None
    if len(encoded) > MAX_BYTES:
        raise TooLong(f"{what}: larger than {MAX_BYTES // 2**20} MiB")
    plain = decode(encoded, what)
    level = [plain]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return plain
        level = [child for item in containers for child in (item.values() if isinstance(item, dict) else item)]
    raise InvalidRequest(f"{what}: nested more than {MAX_DEPTH} deep")
