"""Times as people type and read them. All are UTC unless they name a zone."""

import re
import time
from datetime import UTC, datetime

from otel_gate.model.errors import GateError

LAST_TIME = 253402300799  # the end of the year 9999

_AGO = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])").fullmatch
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_time(text: str, name: str, *, is_end: bool = False) -> float:
    """A date that `is_end` of a period takes in the whole of that day."""
    text = text.strip()
    if ago := _AGO(text):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise GateError(
            f"{name}: write a date such as 2026-03-01, a time such as 2026-03-01T14:30, or an age such as 12h or 7d"
        ) from None
    is_date = len(text) <= len("2026-03-01")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() + _SECONDS["d"] * (is_date and is_end)


def moment_of(unix_seconds: float) -> datetime:
    """A span's clock may say anything."""
    return datetime.fromtimestamp(min(max(unix_seconds, 0), LAST_TIME), UTC)


def iso_time(unix_seconds: float) -> str:
    return moment_of(unix_seconds).isoformat(timespec="seconds")
