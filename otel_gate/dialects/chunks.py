"""Joining the pieces of a reply. No producer says whether they are a stream's chunks or blocks, so the seams must."""

import re
from collections.abc import Sequence
from itertools import pairwise

from otel_gate.model.values import is_left_open

# Each is matched at a seam, with two characters on either side.
_INSIDE_A_SENTENCE = re.compile(
    r"""(?<=[ \t]) | [ \t]\S | [ \t]\Z              # a space between words
      | [,.;:!?)\u3001\u3002\uff0c](?![\w./])       # punctuation that no block starts with
      | (?<=[\u0e00-\u0e7f\u3001\u3040-\u9fff\uff0c])[\u0e00-\u0e7f\u3040-\u9fff]  # a script that has no spaces
    """,
    re.VERBOSE,
).match
_BETWEEN_SENTENCES = re.compile(r"(?<=\w[.!?:])(?:[A-Z][a-z ]|[#`{])").match


def joined(pieces: Sequence[str], *, are_whole: bool = False) -> str:
    """Pieces that are said to be whole, such as choices, stay apart unless they are parts of one JSON value."""
    pieces = [piece for piece in pieces if piece]
    if len(pieces) < 2 or _is_split_json(pieces):
        return "".join(pieces)
    if are_whole or not is_stream(pieces):
        return "\n".join(pieces)
    return pieces[0] + "".join(
        "\n" + after if _BETWEEN_SENTENCES(*_seam(before, after)) else after for before, after in pairwise(pieces)
    )


def is_stream(pieces: Sequence[str]) -> bool:
    """Whether any seam is where no block would end. None of the pieces is empty."""
    has_capitals = pieces[0][0].isupper()  # so that a piece in lower case goes on from the last
    return _is_split_json(pieces) or any(
        _INSIDE_A_SENTENCE(*_seam(before, after))
        or (has_capitals and before[-1].isalpha() and after[0].islower())
        or (has_capitals and " " in before and before[-1].isdigit() and _goes_on_in_digits(after))
        for before, after in pairwise(pieces)
    )


def _goes_on_in_digits(piece: str) -> bool:
    """And is not the next item of a numbered list."""
    return piece[0].isdigit() and not re.match(r"\d+[.)] \S", piece)


def _seam(before: str, after: str) -> tuple[str, int]:
    return before[-2:] + after[:2], len(before[-2:])


def _is_split_json(pieces: Sequence[str]) -> bool:
    first = next((piece for piece in pieces if "{" in piece or "[" in piece), "")
    return is_left_open(first) and not is_left_open("".join(pieces))
