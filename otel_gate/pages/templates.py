"""Rendering. Every value is escaped, so span text stays text."""

from typing import Any

import jinja2

from otel_gate.model.times import moment_of
from otel_gate.pages.figures import counted, percent, usd


class Templates:
    """The templates in one folder of the package, which may extend base.html."""

    def __init__(self, folder: str) -> None:
        loaders = [jinja2.PackageLoader("otel_gate", each) for each in (folder, "pages")]
        self._environment = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
        )
        self._environment.filters.update(counted=counted, usd=usd, percent=percent, commas="{:,}".format, utc=_utc)

    def render(self, name: str, /, **values: Any) -> bytes:
        return self._environment.get_template(name).render(values).encode(errors="replace")


def _utc(unix_seconds: float, pattern: str = "%d %b %Y, %H:%M UTC") -> str:
    return moment_of(unix_seconds).strftime(pattern)
