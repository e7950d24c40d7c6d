"""A page's filters. They live in its URL, so that it can be bookmarked and shared."""

from collections.abc import Mapping
from math import inf, isfinite
from urllib.parse import urlencode

from otel_gate.model.errors import GateError
from otel_gate.model.times import parse_time
from otel_gate.store.backend import Scored
from otel_gate.store.catalog import GRADES
from otel_gate.store.history import DAY
from otel_gate.store.search import Filter

SCOPE = ("service", "version", "since", "until")  # these apply to the overview too
_FACETS = ("kind", "tool", "label", "rule")  # the rarest first, since the first one's list is the one that is read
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
            facets=tuple((name, given[name]) for name in _FACETS if name in given),
            text=given.get("q", "").strip(),
        )
        self.after = _place_in(query["after"]) if query.get("after") else None

    @property
    def scope(self) -> "View":
        return View({name: value for name, value in self.given.items() if name in SCOPE})

    @property
    def is_counted(self) -> bool:
        """Whether the catalog's counts by day are those of just this list."""
        whole_days = all(end % DAY == 0 for end in (self.filter.since, self.filter.until) if isfinite(end))
        return whole_days and not self.filter.facets and not self.filter.text

    def url(self, path: str, after: Scored | None = None, **changes: str | None) -> str:
        """With these filters, but for `changes`. `after` is a place in the list."""
        query = self.given | changes | {"after": after and f"{after[0]:.0f}.{after[1]}"}
        encoded = urlencode({name: value for name, value in query.items() if value}, errors="replace")
        return f"{path}?{encoded}" if encoded else path


def _place_in(text: str) -> Scored:
    score, _, key = text.partition(".")
    if not score.isdecimal():
        raise GateError("after: this is not a place in the list")
    return float(score), key
