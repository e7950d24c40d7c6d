"""Reads a reply of one label a question, taking each number from the label's log probability."""

import math
from collections.abc import Sequence

from msgspec import Struct

from otel_gate.judge.answers import Answer
from otel_gate.judge.emulation import options
from otel_gate.judge.errors import FormatError
from otel_gate.judge.questions import Question, Questions


class Token(Struct):
    token: str
    logprob: float | None = None  # llama.cpp writes null for a probability of zero
    top_logprobs: list["Token"] | None = None


def read_labels(tokens: Sequence[Token], questions: Questions) -> dict[str, Answer]:
    written = [token for token in tokens if _label(token)]
    if len(written) != len(questions):
        raise FormatError("the reply is not one label a question")
    return {name: _answer(name, questions[name], token) for name, token in zip(questions, written, strict=True)}


def _answer(name: str, question: Question, written: Token) -> Answer:
    labels, pick = options.labels(question), _label(written)
    if pick not in labels:
        raise FormatError(f"the answer to {name!r} is not one of its options")
    # Servers report probabilities from before the grammar, and "B" apart from " B".
    spellings = {token.token: token for token in (written, *(written.top_logprobs or ()))}
    mass = dict.fromkeys(labels, 0.0)
    for token in spellings.values():
        if _label(token) in mass and token.logprob is not None:
            mass[_label(token)] += math.exp(min(token.logprob, 0))
    total = sum(mass.values())
    return options.construct(question, labels.index(pick), mass[pick] / total if total else 0)


def _label(token: Token) -> str:
    text = token.token.strip(" \n,.)")
    if text.startswith("<") and text.endswith(">"):
        return ""  # the end-of-turn marker, which vLLM lists
    return {"yes": "Y", "no": "N"}.get(text.lower(), text)
