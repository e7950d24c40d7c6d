"""Finding the results that a prompt repeats word for word, so that a judge need not be paid to read them twice."""

from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from otel_gate.model.batch import Message
from otel_gate.model.conversation import BY_AGENT
from otel_gate.model.values import parse

MOST_QUOTED = 8  # results before one model call
_SHORTEST_RESULT, _SHORTEST_PASSAGE = 400, 60
_LEAST_SHARE = 0.7  # of the result. The rest, such as ids and scores, was in the prompt too or the model never saw it.


def may_be_quoted(message: Message) -> bool:
    return message.line.role == "result" and len(message.text) >= _SHORTEST_RESULT and not message.line.failed


def quoted_in(seen: list[Message], results: list[Message]) -> list[str]:
    """The digests of the results all of whose passages are in the instructions or in the newest messages."""
    newest = list(takewhile(lambda message: message.line.role not in BY_AGENT, reversed(seen)))
    if any(message.line.role == "result" for message in newest):
        return []  # the model was given results as results
    instructions = takewhile(lambda message: message.line.role == "instructions", seen)
    prompt = "\n".join(message.text for message in (*instructions, *newest))
    return [result.line.digest for result in results if _is_quoted(result.text, prompt)]


def _is_quoted(text: str, prompt: str) -> bool:
    if text.strip() in prompt:
        return True
    passages = list(_passages(parse(text), depth=6))
    return sum(map(len, passages)) >= _LEAST_SHARE * len(text) and all(passage in prompt for passage in passages)


def _passages(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str) and len(value) >= _SHORTEST_PASSAGE:
        yield value.strip()
    elif isinstance(value, dict | list) and depth:
        for child in value.values() if isinstance(value, dict) else value:
            yield from _passages(child, depth - 1)
