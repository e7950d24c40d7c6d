"""Keeps the judge's own calls out of the gate, and the states that they carry out of the SDKs' logs."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

from otel_gate.model.span import JUDGE_TRACE_PREFIX

_JUDGING = context.create_key("otel_gate.judging")


@contextmanager
def untraced() -> Iterator[None]:
    """Instrumentation that ignores suppression gets an unsampled parent; if sampled anyway, the trace id tells."""
    trace_id = int(JUDGE_TRACE_PREFIX + secrets.token_hex(8), 16)
    parent = trace.SpanContext(trace_id, secrets.randbits(64) or 1, is_remote=False)
    quiet = context.Context({context._SUPPRESS_INSTRUMENTATION_KEY: True, _JUDGING: True})
    token = context.attach(trace.set_span_in_context(trace.NonRecordingSpan(parent), quiet))
    try:
        yield
    finally:
        context.detach(token)


def _not_judging(record: logging.LogRecord) -> bool:
    return not context.get_value(_JUDGING)


# These log request bodies at DEBUG.
for _name in ("typesafe_sdk", "openai._base_client", "anthropic._base_client"):
    logging.getLogger(_name).addFilter(_not_judging)
