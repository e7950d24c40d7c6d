"""What the send buffer asks of the place where steps go: the judge queue, or any SpanExporter."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from otel_gate.model.batch import Batch
from otel_gate.model.decision import Triaged


class ClosedStep(Struct):
    triaged: Triaged
    source: Any  # the SDK's own span, when an exporter is the queue
    size: int  # in bytes

    @property
    def is_job(self) -> bool:
        return self.triaged.decision.verdict == "UNCERTAIN" and not self.triaged.is_duplicate


class Payload(Struct, frozen=True):
    content: Any
    size: int  # in bytes
    jobs: int


class Sink(Protocol):
    most_payloads: int  # in one `put`

    def payloads(self, steps: Sequence[ClosedStep], batch: Batch) -> list[Payload]:
        """What to deliver for these steps."""

    def riskiest(self, payloads: Sequence[Payload], room: int, reason: str) -> list[Payload]:
        """What to keep of them in `room` bytes. The rest is lost for `reason`."""

    def put(self, payloads: Sequence[Payload]) -> dict[str, int]:
        """Returns the jobs that were lost for good, by reason. Raises when it is worth trying again."""

    def waiting(self) -> tuple[int, float] | None: ...

    def upgrade_some(self) -> bool:
        """Do a short part of upgrading an older queue. False when none is left."""

    def close(self) -> None: ...
