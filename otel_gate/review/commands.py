"""Commands that the page tells people to run. Each works on the page's own queue, from any folder."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

from otel_gate.settings import FILE_NAME, PREFIX, Settings


class Commands:
    def __init__(self, settings: Settings, config: Path | None) -> None:
        location = settings.queue or ""
        if "://" in location:
            self.queue = _without_password(location)
        else:
            self.queue = location if location == "default" else str(Path(location).expanduser().absolute())
        self.needs_password = "://" in location and self.queue != location
        file = Path(config or os.environ.get(PREFIX + "CONFIG") or FILE_NAME).expanduser().absolute()
        self._options = ["--queue", self.queue, *["--config", str(file)] * file.is_file()]
        self.work = self.complete(f"otel-gate work --once --judge {shlex.quote(settings.judge or 'auto')}")
        self.check = self.complete("otel-gate check traces/")

    def complete(self, command: str) -> str:
        return f"{command} {shlex.join(self._options)}"


def _without_password(url: str) -> str:
    """As libpq reads it: before the first @, or in the query."""
    address, _, query = re.sub(r"^(\w+://[^:@/]*):[^@/]*@", r"\1@", url).partition("?")
    options = [each for each in query.split("&") if not re.search("password|secret|_key", unquote(each.split("=")[0]))]
    return f"{address}?{'&'.join(options)}" if any(options) else address
