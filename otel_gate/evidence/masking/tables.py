"""Finds the secrets under a sensitive name that heads a column: CSV, Markdown, or a query's result."""

import re

from otel_gate.evidence.masking.values import LINE_BREAK, SecretKind, is_secret
from otel_gate.model.placeholders import Place

_WIDEST = 1000  # characters in a row
_LABEL = r"""(?:\\*")?[\w .-]{1,40}+(?:\\*")?"""
_HEADER = re.compile(rf"\|?{_LABEL}(?P<between>[|\t]|[,;](?! )|\\+t)(?:{_LABEL}(?P=between))*{_LABEL}\|?")
_BESIDE_A_BAR = re.compile(rf"""(?:\\*")? *(?:[|\t]|[,;](?! )|\\+t|{LINE_BREAK})""")
_LINE_END = re.compile(LINE_BREAK)
_LINE_START = re.compile(r'\n|\\n|": ?\\*"')
_RULER = rf"(?:{LINE_BREAK}[-=+|: ]{{3,{_WIDEST}}}+(?={LINE_BREAK}))?"
_ROW = re.compile(rf"{_RULER}\r?\n([^\r\n]{{1,{_WIDEST}}}+)")
_ROW_IN_JSON = re.compile(rf'{_RULER}{LINE_BREAK}((?:[^\\"\n]|\\++(?!"[}}\]])[^rn]){{1,{_WIDEST}}}+)')
_CELL = re.compile(r"""\s*+(?:\\*+["'`])?((?:[^\s"'`\\]|\\++[^\s"'`\\])++)(?:\\*+["'`])?\s*""")


def secrets_below(text: str, at: int, kind: SecretKind, name: str) -> list[Place]:
    """The column whose heading ends at `at`."""
    if not _BESIDE_A_BAR.match(text, at) or not (line_end := _LINE_END.search(text, at, at + _WIDEST)):
        return []
    *above, left = _LINE_START.split(text[max(0, at - 2 * _WIDEST) : at])
    if not (header := _HEADER.fullmatch(left + text[at : line_end.start()])):
        return []
    between = header["between"]
    column, width = left.count(between), header[0].count(between)
    if above and above[-1].count(between) == width:
        return []  # a row, and not the header
    places, at = [], line_end.start()
    rows = _ROW_IN_JSON if line_end[0].startswith("\\") else _ROW
    while (row := rows.match(text, at)) and len(cells := row[1].split(between)) == width + 1:
        start = row.start(1) + sum(len(cell + between) for cell in cells[:column])
        if (cell := _CELL.fullmatch(text, start, start + len(cells[column]))) and is_secret(cell[1], kind, name):
            places.append(cell.span(1))
        at = row.end()
    return places
