"""Reads a reply of one label a question, taking each number from the label's log probability."""

import math
from collections.abc import Sequence

from msgspec import Struct

from otel_gate.judge.answers import Answer, YesNoAnswer
from otel_gate.judge.emulation import options
from otel_gate.judge.errors import FormatError
from otel_gate.judge.questions import Question, Questions, YesNo


class Token(Struct):
    token: str
    logprob: float | None = None  # llama.cpp writes null for a probability of zero
    top_logprobs: list["Token"] | None = None


def read_labels(tokens: Sequence[Token], questions: Questions) -> dict[str, Answer]:
    written: list[Token] = []
    number = ""  # a number may take several tokens
    for token in tokens:
        if _label(token).isdecimal():
            number += _label(token)
        elif _label(token):
            written.append(token)
            if number not in ("", str(len(written))):
                raise FormatError("the reply's labels are out of order")
            number = ""
    if len(written) != len(questions):
        raise FormatError("the reply is not one label a question")
    return {name: _answer(name, questions[name], token) for name, token in zip(questions, written, strict=True)}


def _answer(name: str, question: Question, written: Token) -> Answer:
    labels, pick = options.labels(question), _label(written)
    if pick not in labels:
        raise FormatError(f"the answer to {name!r} is not one of its options")
    # Servers report probabilities from before the grammar, and "B" apart from " B".
    spellings = {token.token: token for token in (written, *(written.top_logprobs or ()))}
    listed = [(_label(token), _probability(token)) for token in spellings.values()]
    mass = {label: sum(share for other, share in listed if other == label) for label in labels}
    # A label that missed the list may be as likely as the last one on it. Zero would make a forced pick look certain.
    if unlisted := set(labels) - {label for label, _ in listed}:
        shares = [share for _, share in listed]
        mass |= dict.fromkeys(unlisted, min(*shares, max(0, 1 - sum(shares)) / len(unlisted)))
    if isinstance(question, YesNo) and not unlisted and mass["Y"] == mass["N"]:
        return YesNoAnswer(0.5)  # the pick was a toss of a coin
    total = sum(mass.values())
    return options.construct(question, labels.index(pick), mass[pick] / total if total else 0)


def _label(token: Token) -> str:
    text = token.token.strip(" \n,.:)")
    if text.startswith("<") and text.endswith(">"):
        return ""  # the end-of-turn marker, which vLLM lists
    return {"yes": "Y", "no": "N"}.get(text.lower(), text)


def _probability(token: Token) -> float:
    return 0 if token.logprob is None else math.exp(min(token.logprob, 0))
