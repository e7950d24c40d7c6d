"""What a place that results go to must do."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from otel_gate.store.outbox import Fate, Parcel

TIMEOUT_SECONDS = 10

Fates = Iterator[tuple[Sequence[Parcel], Fate]]


class Unavailable(Exception):
    """The target takes nothing just now. The message names the cause, and holds no credentials or content."""


class Target(ABC):
    name: str  # one of model.conversation.TARGETS

    def is_ready(self) -> bool:
        """While False, nothing is taken from the outbox."""
        return True

    @abstractmethod
    def send(self, parcels: Sequence[Parcel]) -> Fates:
        """Yield the parcels' fates as they become known, or raise Unavailable.

        After a crash a parcel is sent again, so a second copy must replace the first.
        """

    def close(self) -> None:  # noqa: B027
        pass


def split_removals(parcels: Sequence[Parcel]) -> tuple[list[Parcel], list[Parcel]]:
    """Those to write, and those to delete."""
    return [each for each in parcels if not each.is_removal], [each for each in parcels if each.is_removal]
