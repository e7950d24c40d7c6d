"""Which part of the queue a process reads, judges and pays for."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

from otel_gate.model.conversation import digest_of

# For any table that has these two columns. Each transaction supplies the parameters.
OWN_SERVICE = "(:every_service OR service IN :services)"
IN_SCOPE = f"{OWN_SERVICE} AND backlog IN :backlogs"
LONGEST_NAME = 300  # PostgreSQL cannot index much more


class Scope(NamedTuple):
    """A backlog is old traces that `check` has stored. It has its own budget, limits and retention."""

    services: Collection[str] | None = None  # None for all. A processor's set grows as its services appear.
    backlog: bool | None = None  # None for both live traffic and backlogs

    def parameters(self) -> dict[str, Any]:
        return {
            "every_service": self.services is None,
            "services": [stored_name(name) for name in tuple(self.services or ())],
            "backlogs": [False, True] if self.backlog is None else [self.backlog],
        }


EVERY_SERVICE = Scope()


@lru_cache(maxsize=1024)
def stored_name(service: str) -> str:
    """A service's name is part of many keys, so it must be short and plain."""
    name = service.encode(errors="replace").decode().replace("\0", "?")
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 17]} {digest_of(name)}"
