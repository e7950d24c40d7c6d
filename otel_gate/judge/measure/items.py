"""The items to measure: JSON lines of `state`, with an optional `name` and `questions`."""

from pathlib import Path
from typing import NamedTuple

from otel_gate.judge.errors import InvalidRequest
from otel_gate.judge.questions import Content, Questions, decode, parse_questions, parse_state
from otel_gate.model.errors import GateError

_BUNDLED = Path(__file__).parent


class Item(NamedTuple):
    name: str
    state: Content
    questions: Questions


def read_items(path: Path | None, questions: Questions | None) -> list[Item]:
    """The bundled items when `path` is None. `questions` serve the items that have none of their own."""
    if path is None:
        path, questions = _BUNDLED / "items.jsonl", questions or read_questions(_BUNDLED / "questions.json")
    items = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                items.append(_item(line, number, questions))
            except InvalidRequest as error:
                raise GateError(f"{path}:{number}: {error}") from None
    if not items:
        raise GateError(f"{path}: no items")
    return items


def read_questions(path: Path) -> Questions:
    try:
        return parse_questions(read_text(path))
    except InvalidRequest as error:
        raise GateError(f"{path}: {error}") from None


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise GateError(f"{path}: not UTF-8 text") from None
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from None


def _item(line: str, number: int, questions: Questions | None) -> Item:
    fields = decode(line, "item")
    if not isinstance(fields, dict):
        raise InvalidRequest('item: expected an object with a "state"')
    if "questions" not in fields and questions is None:
        raise InvalidRequest('item: it has no "questions"; add them, or pass --questions')
    asked = parse_questions(fields.get("questions", questions))
    return Item(str(fields.get("name", number)), parse_state(fields.get("state")), asked)
