"""What a model that can write is asked to fill in."""

from collections.abc import Callable
from typing import Any, NamedTuple

_BOUNDS = ("minItems", "maxItems", "maxLength", "minLength", "minimum", "maximum")


class Form(NamedTuple):
    """A reply in JSON. `read` is given the decoded object, and raises ValueError if it will not do."""

    instructions: str  # the same for many calls, so it comes before the state
    request: str
    schema: dict[str, Any]
    max_tokens: int
    read: Callable[[dict[str, Any]], Any]
    close: Callable[[str], str] = str  # makes what it can of a reply that was cut off at `max_tokens`


def object_of(**properties: dict[str, Any]) -> dict[str, Any]:
    """The schema of an object, as the hosts' strict modes require it."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def without_bounds(schema: dict[str, Any]) -> dict[str, Any]:
    """Anthropic refuses these keywords, and a schema that differs from call to call misses the hosts' caches."""
    plain = {name: value for name, value in schema.items() if name not in _BOUNDS}
    if "items" in plain:
        plain["items"] = without_bounds(plain["items"])
    if "properties" in plain:
        plain["properties"] = {name: without_bounds(each) for name, each in plain["properties"].items()}
    return plain
