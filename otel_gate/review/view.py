"""A page's filters. They live in its URL, so that it can be bookmarked and shared."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, isfinite
from urllib.parse import urlencode

from otel_gate.model.errors import GateError
from otel_gate.model.times import moment_of, parse_time
from otel_gate.store.search import Filter, ListPosition
from otel_gate.store.summary import GRADES

SCOPE = ("service", "version", "since", "until")  # these apply to the overview too
_FACETS = ("kind", "tool", "label", "rule", "user", "problem")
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
        self.after = _place_in(query, "after")
        self.at = _place_in(query, "at")  # the list opens on the page that has this place

    @property
    def scope(self) -> "View":
        return View({name: value for name, value in self.given.items() if name in SCOPE})

    def url(
        self, path: str, after: ListPosition | None = None, at: ListPosition | None = None, **changes: str | None
    ) -> str:
        """With these filters, but for `changes`. `after` and `at` are places in the list."""
        places = {name: place and "_".join(map(str, place)) for name, place in (("after", after), ("at", at))}
        query = self.given | changes | places
        encoded = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{path}?{encoded}" if encoded else path

    def period(self, since: float, until: float) -> dict[str, str]:
        """The filters for those of these days that are within the view's own period."""
        first, last = (f"{moment_of(each):%Y-%m-%d}" for each in (since, until))
        return {
            "since": self.given["since"] if self.filter.since > since else first,
            "until": self.given["until"] if self.filter.until < until else last,
        }


def _place_in(query: Mapping[str, str], name: str) -> ListPosition | None:
    if not query.get(name):
        return None
    with suppress(ValueError):
        grade, last_active, key = query[name].split("_")
        if len(grade) <= 2 and isfinite(float(last_active)):
            return int(grade), float(last_active), key
    raise GateError(f"{name}: this is not a place in the list")
