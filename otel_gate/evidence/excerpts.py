"""Shortening text and JSON around the values that a step cites. Every cut is marked."""

from collections.abc import Sequence
from typing import Any

from otel_gate.model.values import as_text, parse

_SHORT_TEXT = 300
_PROSE = 40  # characters for each quotation mark
_SMALL_OBJECT = 80
_MAX_DEPTH = 8


def clip(text: str, limit: int) -> str:
    """Keep the start and the end, which is where conclusions and errors are."""
    if len(text) <= limit:
        return text
    tail = limit // 4
    return f"{text[: limit - tail]}[cut {len(text) - limit} characters]{text[len(text) - tail :]}"


def excerpt(text: str, values: Sequence[str], limit: int) -> Any:
    """The parts of a result that hold `values`, as JSON where it is JSON, in about `limit` characters."""
    parsed = parse(text) if text[:1] in "{[" else None
    # A record can be cut down to the cited fields, but any sentence of a document may be what an answer rests on.
    if len(text) <= limit and text.count('"') * _PROSE < len(text):
        values = ()
    if isinstance(parsed, dict | list):
        kept = _pruned(parsed, values, _MAX_DEPTH) if values else parsed
        if len(compact := as_text(kept)) <= limit and (containers := compact.count("[") + compact.count("{")) < 500:
            return kept if containers < 40 or _is_shallow(kept, 40) else compact
        text = compact
    return _windows(text, values, limit) if values and len(text) > _SHORT_TEXT else clip(text, limit)


def _pruned(value: Any, values: Sequence[str], depth: int) -> Any:
    """Keep the branches that hold a value, and the plain fields beside them, which say what it belongs to."""
    if isinstance(value, str):
        return _windows(value, values, 1000) if len(value) > _SHORT_TEXT else value
    if not isinstance(value, dict | list):
        return value
    if not depth:
        return clip(as_text(value), 300)
    items = list(value.items()) if isinstance(value, dict) else list(enumerate(value))
    texts = [as_text(item) for _, item in items]
    cites = [any(cited in text for cited in values) for text in texts]
    is_record = isinstance(value, dict) and len(items) <= 20
    is_subject = is_record and any(
        c and not isinstance(item, dict | list) for c, (_, item) in zip(cites, items, strict=True)
    )
    kept = {}
    for (key, item), text, cited in zip(items, texts, cites, strict=True):
        if cited or (is_record and str(key) in values):
            kept[key] = item if len(text) <= _SMALL_OBJECT else _pruned(item, values, depth - 1)
        elif is_record and len(text) <= _SMALL_OBJECT and (is_subject or not isinstance(item, dict | list)):
            kept[key] = item
    cut = len(items) - len(kept)
    if isinstance(value, list):
        return [*kept.values(), f"[cut {cut}]"] if cut else list(kept.values())
    return kept | {"[cut]": cut} if cut else kept


def _is_shallow(value: Any, depth: int) -> bool:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and all(_is_shallow(child, depth - 1) for child in children)


def _windows(text: str, values: Sequence[str], limit: int) -> str:
    found = sorted((at, at + len(value)) for value in values if (at := text.find(value)) >= 0)
    if not found:
        return clip(text, min(limit, _SHORT_TEXT))
    reach = max(10, min(2 * _SHORT_TEXT, limit // (2 * len(found)) - 30))
    pieces, done = [], 0
    for start, end in found:
        start, end = max(done, start - reach), max(done, min(end + reach, start + limit))
        pieces += ["[cut]" * (start > done), text[start:end]]
        done = end
    return clip("".join(pieces), limit) + "[cut]" * (done < len(text))
