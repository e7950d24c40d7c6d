"""JSON objects that have the same keys, written as one header and a row for each."""

from typing import Any

_LEAST_SAVED = 60  # characters. A table is a little harder to read, so it has to be worth that.


def tabulated(value: Any) -> Any:
    """A list of like objects becomes `columns` and a list of `rows`. In an object of them, the rows keep their keys."""
    if not isinstance(value, dict | list):
        return value
    rows = list(value.values()) if isinstance(value, dict) else value
    columns = _columns(rows) if len(rows) > 1 else {}
    if len(columns) < 2 or sum(len(name) + 3 for name in columns) * (len(rows) - 1) < _LEAST_SAVED:
        items = list(map(tabulated, rows))
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items
    cells = [list(map(tabulated, row)) for row in zip(*columns.values(), strict=True)]
    return {
        "columns": list(columns),
        "rows": dict(zip(value, cells, strict=True)) if isinstance(value, dict) else cells,
    }


def _columns(rows: list[Any]) -> dict[str, list[Any]]:
    """Empty unless the rows are alike. Like objects inside them are spread over columns such as `size.width`."""
    first = rows[0]
    if not all(isinstance(row, dict) and row.keys() == first.keys() for row in rows) or any(
        "." in key for key in first
    ):
        return {}
    columns: dict[str, list[Any]] = {}
    for key in first:
        cells = [row[key] for row in rows]
        columns |= {f"{key}.{name}": inner for name, inner in _columns(cells).items()} or {key: cells}
    return columns
