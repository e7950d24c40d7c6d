"""Runs one log request through the gate."""

from otel_gate.dialects.evaluations import feedback_of
from otel_gate.formats import protobuf
from otel_gate.gate import Gate
from otel_gate.model.batch import Batch
from otel_gate.model.log_record import WaitingRow
from otel_gate.sidecar.protocol import LOGS


def read_logs(gate: Gate, body: bytes) -> tuple[list[Batch], int, int]:
    """What to store, and how many records are GenAI ones and others. Raises Refusal. For one thread at a time."""
    request, batches = LOGS.parse(body), []
    records = list(protobuf.records_of(request))
    gate.joiner.add_request(records)
    for feedback in filter(None, map(feedback_of, records)):
        if gate.feedback.is_full:
            batches.append(gate.account(()))
        gate.feedback.add(feedback)
    if records:
        batches.append(gate.account(()))
    total = sum(len(scoped.log_records) for group in request.resource_logs for scoped in group.scope_logs)
    return [batch for batch in batches if batch], len(records), total - len(records)


def rejoin(gate: Gate, rows: list[WaitingRow]) -> list[Batch]:
    """Join what waited in the store: for an earlier process, for another replica, or for want of memory."""
    gate.joiner.restore(rows)
    return [batch] if (batch := gate.account(())) else []
