"""A page's filters. They live in its URL, so that it can be bookmarked and shared."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, isfinite
from urllib.parse import urlencode

from otel_gate.model.errors import GateError
from otel_gate.model.times import parse_time
from otel_gate.store.search import Filter, ListPosition
from otel_gate.store.summary import GRADES

SCOPE = ("service", "version", "since", "until")  # these apply to the overview too
_FACETS = ("kind", "tool", "label", "rule", "user")
_NAMES = (*SCOPE, "outcome", *_FACETS, "q")


class View:
    def __init__(self, query: Mapping[str, str]) -> None:
        self.given = given = {name: query[name] for name in _NAMES if query.get(name, "").strip()}
        if given.get("outcome") not in (None, *GRADES):
            raise GateError(f"outcome: choose from {', '.join(GRADES)}")
        self.filter = Filter(
            version=given.get("version"),
            since=parse_time(given["since"], "since") if "since" in given else -inf,
            until=parse_time(given["until"], "until", is_end=True) if "until" in given else inf,
            outcome=given.get("outcome"),
            **{name: given.get(name) for name in _FACETS},
            text=given.get("q", "").strip(),
        )
        self.after = _place_in(query["after"]) if query.get("after") else None

    @property
    def scope(self) -> "View":
        return View({name: value for name, value in self.given.items() if name in SCOPE})

    def url(self, path: str, after: ListPosition | None = None, **changes: str | None) -> str:
        """With these filters, but for `changes`. `after` is a place in the list."""
        query = self.given | changes | {"after": after and "_".join(map(str, after))}
        encoded = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{path}?{encoded}" if encoded else path


def _place_in(text: str) -> ListPosition:
    with suppress(ValueError):
        grade, last_active, key = text.split("_")
        if len(grade) <= 2 and isfinite(float(last_active)):
            return int(grade), float(last_active), key
    raise GateError("after: this is not a place in the list")
