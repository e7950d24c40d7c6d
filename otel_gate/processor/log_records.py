"""Shows the gates of this process each GenAI log record as it is emitted.

A LoggerProvider may be made late, kept private or never made at all, so the gate is added to none. It wraps the SDK's
logger and the API's idle one. Each record still goes wherever it would have gone.
"""

import time
import weakref
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from opentelemetry import trace

from otel_gate.model.log_record import LogRecord, event_name

_PRIVATE = "" if find_spec("opentelemetry.logs") else "_"  # the modules lost their underscore in 1.46
api: Any = import_module(f"opentelemetry.{_PRIVATE}logs")
_sdk: Any = import_module(f"opentelemetry.sdk.{_PRIVATE}logs")

Listener = Callable[[LogRecord], bool]  # must not raise; False once its gate has shut down

_listeners: tuple["weakref.WeakMethod[Listener]", ...] = ()


def listen(method: Listener) -> None:
    global _listeners
    _listeners = (*(each for each in _listeners if each()), weakref.WeakMethod(method))
    _wrap_the_loggers()


def tell_gates(record: LogRecord) -> bool:
    """Whether any took it."""
    taken = [listener(record) for each in _listeners if (listener := each())]
    return any(taken)


def service_of(holder: Any) -> str:
    """Of a logger or a provider, if it has a resource."""
    resource = getattr(holder, "resource", None)
    return str(resource.attributes.get("service.name", "")) if resource else ""


@cache
def _wrap_the_loggers() -> None:
    for logger in (_sdk.Logger, api.NoOpLogger):  # the API's proxy hands each record to one of these
        logger.emit = _emitting(logger.emit)
        if hasattr(logger, "enabled"):
            logger.enabled = _enabling(logger.enabled)


def _emitting(emit: Callable[..., None]) -> Callable[..., None]:
    @wraps(emit)
    def emit_to_gates_too(logger: Any, record: Any = None, **fields: Any) -> None:
        try:
            if read := _read(getattr(record, "log_record", record), fields):
                read.service = service_of(logger)
                tell_gates(read)
        except Exception:  # not a record as we know it; its step is counted as having no content
            pass
        emit(logger, record, **fields)

    return emit_to_gates_too


def _enabling(enabled: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(enabled)
    def enabled_for_gates_too(logger: Any, **fields: Any) -> bool:
        """An instrumentation may ask before it builds a record."""
        return str(fields.get("event_name")).startswith("gen_ai.") or enabled(logger, **fields)

    return enabled_for_gates_too


def _read(record: Any, fields: dict[str, Any]) -> LogRecord | None:
    field: Callable[[str], Any] = fields.get if record is None else lambda name: getattr(record, name, None)
    attributes = field("attributes") or {}
    if not (name := event_name(field("event_name"), attributes)).startswith("gen_ai."):
        return None
    span = trace.get_current_span(field("context"))
    context = span.get_span_context()
    trace_id, span_id = field("trace_id") or context.trace_id, field("span_id") or context.span_id
    ids = (f"{trace_id:032x}", f"{span_id:016x}") if trace_id and span_id else ("", "")
    if span_id == context.span_id and not (span.is_recording() or context.trace_flags.sampled):
        ids = ids[0], ""  # the gate will never see this span, so nothing should wait for it
    return LogRecord(*ids, name, attributes, field("body"), time=time.time_ns())
