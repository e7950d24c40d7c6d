"""Runs one trace request through the gate."""

import logging
from functools import cache, lru_cache
from typing import Any, NamedTuple

from opentelemetry.proto.trace.v1 import trace_pb2

from otel_gate.formats import protobuf
from otel_gate.gate import Gate
from otel_gate.model.batch import Batch
from otel_gate.model.decision import TAGS
from otel_gate.model.span import closing_order
from otel_gate.sidecar.protocol import MAX_SPANS, TRACES, too_many

log = logging.getLogger(__name__)


class Tagged(NamedTuple):
    payload: bytes  # the request with its verdicts; empty when it has no spans or is not to be forwarded
    identity: int  # the same for a resend
    batch: Batch


def tag(gate: Gate, body: bytes, forwarding: bool) -> Tagged:
    """Raises Refusal when the body cannot be decoded or holds too much. Call it from one thread at a time."""
    request = TRACES.parse(body)
    if sum(len(scoped.spans) for group in request.resource_spans for scoped in group.scope_spans) > MAX_SPANS:
        raise too_many(MAX_SPANS, "spans")
    spans, messages = [], {}
    for span, message in protobuf.spans_of(request):
        if protobuf.has_ids(span):
            spans.append(span)
            messages[id(span)] = message
        else:
            _warn_of_bad_ids()
    gate.new_batch()
    steps = []
    for span in closing_order(spans):
        step = gate.triage(span)
        if step is not None and "gate.verdict" not in span.attributes:
            steps.append(step)
            if forwarding:
                message = messages[id(span)]
                if not span.attributes.keys().isdisjoint(TAGS):
                    _remove_stray_tags(message)
                message.MergeFromString(_encoded(*step.decision.tags().items()))
    batch = gate.account(steps)
    payload = request.SerializeToString() if forwarding and request.resource_spans else b""
    identity = hash((len(body), *[(span.trace_id, span.span_id) for span in spans])) if spans else hash(body)
    return Tagged(payload, identity, batch)


@lru_cache(maxsize=4096)
def _encoded(*tags: tuple[str, Any]) -> bytes:
    """A span that holds only these attributes: merging it appends them in one call."""
    span = trace_pb2.Span()
    for key, value in tags:
        span.attributes.add(key=key, value={"string_value" if isinstance(value, str) else "double_value": value})
    return span.SerializeToString()


def _remove_stray_tags(message: trace_pb2.Span) -> None:
    """A span's attribute keys must be unique."""
    for index in reversed(range(len(message.attributes))):
        if message.attributes[index].key in TAGS:
            del message.attributes[index]


@cache
def _warn_of_bad_ids() -> None:
    log.warning("spans without a trace id of 16 bytes and a span id of 8 are passed on without a verdict")
