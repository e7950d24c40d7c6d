"""JSON Schema checks. A schema comes from a span, so it gets no fetch, no file and no runaway work."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs

from otel_gate.dialects.tools import mend_type
from otel_gate.model.values import as_text, parse

MAX_SCHEMA_LENGTH = 100_000
MAX_SCHEMA_NODES = 10_000  # with each $ref written out
MAX_SCHEMA_DEPTH = 64
MAX_PATTERNS = 50
MAX_UNEVALUATED = 8  # nesting these keywords takes exponential time
MAX_WORK = 20_000_000  # the schema's nodes times the value's characters
_SMALL = 30


def conforms(value: Any, schema: str) -> bool | None:
    """None when the schema cannot be used or the value cannot be checked."""
    if len(schema) > MAX_SCHEMA_LENGTH or (validator := _validator(schema)) is None:
        return None
    is_valid, nodes = validator
    try:
        return None if nodes > _SMALL and nodes * len(as_text(value)) > MAX_WORK else is_valid(value)
    except ValueError:
        return None


@lru_cache(maxsize=512)
def _validator(text: str) -> tuple[Callable[[Any], bool], int] | None:
    schema = parse(text)
    if not isinstance(schema, dict) or not (nodes := _prepared(schema)):
        return None
    # This engine runs in linear time. It has no look-around, so a schema that needs it is not used.
    patterns = jsonschema_rs.RegexOptions(size_limit=1_000_000)
    try:
        validator = jsonschema_rs.validator_for(
            schema, validate_formats=False, retriever=_refuse, pattern_options=patterns
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None
    return validator.is_valid, nodes


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a schema may refer only to itself")


def _prepared(schema: dict[str, Any]) -> int:
    """Count the nodes that a validator would walk; 0 if the schema is too large, recursive or refers outside."""
    stack: list[tuple[Any, int]] = [(schema, 0)]
    nodes = patterns = unevaluated = 0
    while stack:
        node, depth = stack.pop()
        nodes += 1 + len(node) // 10 if isinstance(node, list | dict) else 1  # ten plain values count as a node
        if nodes > MAX_SCHEMA_NODES or depth > MAX_SCHEMA_DEPTH or patterns > MAX_PATTERNS:
            return 0
        if isinstance(node, dict):
            patterns += isinstance(node.get("pattern"), str) + len(str(node.get("patternProperties", ""))) // 50
            unevaluated += "unevaluatedProperties" in node or "unevaluatedItems" in node
            if unevaluated > MAX_UNEVALUATED or (referred := _referred_to(schema, node, depth)) is None:
                return 0
            mend_type(node)
            stack += [(target, depth + 1) for target in referred]
        stack += [(child, depth + 1) for child in _children(node)]
    return nodes


def _children(node: Any) -> list[Any]:
    values = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [child for child in values if isinstance(child, dict | list)]


def _referred_to(schema: dict[str, Any], node: dict[str, Any], depth: int) -> list[Any] | None:
    """None when the node has a reference that cannot be followed here."""
    if "$dynamicRef" in node or "$recursiveRef" in node or (depth and isinstance(node.get("$id"), str)):
        return None
    if not isinstance(reference := node.get("$ref"), str):
        return []
    return None if (target := _resolved(schema, reference)) is None else [target]


def _resolved(schema: Any, reference: str) -> Any:
    if not reference.startswith("#/") or "%" in reference or "~" in reference:
        return None
    for key in reference[2:].split("/"):
        try:
            schema = schema[int(key) if isinstance(schema, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
    return schema
