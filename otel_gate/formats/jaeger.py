"""The JSON that Jaeger's UI and query API download."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES, id_hex, parent_hex
from otel_gate.model.span import Event, Span, closing_order


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Log(Struct, gc=False):
    fields: list[_Tag] | None = None


class _Reference(Struct, gc=False):
    kind: str = field(name="refType")
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")


class _Process(Struct, gc=False):
    service: str = field(name="serviceName", default="")
    tags: list[_Tag] | None = None


class _JaegerSpan(Struct, gc=False):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    name: str = field(name="operationName", default="")
    references: list[_Reference] | None = None
    start: int = field(name="startTime", default=0)  # microseconds, as is the duration
    duration: int = 0
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None
    process_id: str = field(name="processID", default="")


class _Trace(Struct, gc=False):
    spans: list[_JaegerSpan] | None = None
    processes: dict[str, _Process] | None = None


class _Download(_Trace):
    """A list of traces, or one trace on its own."""

    data: list[_Trace] | None = None


_decoder = msgspec.json.Decoder(_Download)


def recognises(document: Mapping[str, Raw]) -> bool:
    return document.keys() >= {"spans", "processes"} or bool(re.search(b'"spanID"', document.get("data", b"")))


def read(block: bytes | bytearray) -> Iterable[list[Span]]:
    batches = []
    for download in _decoder.decode_lines(block):
        for trace in download.data or [download]:
            if trace.spans is None:
                raise ValueError("not a Jaeger trace: it has no spans")
            batches.append(closing_order([_span(span, trace.processes or {}) for span in trace.spans]))
    return batches


def _span(span: _JaegerSpan, processes: dict[str, _Process]) -> Span:
    tags, process = _attributes(span.tags), processes.get(span.process_id, _Process())
    parents = [to.span_id for to in span.references or () if to.kind == "CHILD_OF" and to.trace_id == span.trace_id]
    logs = [_attributes(log.fields) for log in span.logs or ()]
    # Jaeger keeps as tags what OTLP has fields for.
    error, code = tags.pop("error", None), tags.pop("otel.status_code", None)
    if error not in (None, True, False, "true", "false"):
        tags["error"] = error
    dropped = [tags.pop(f"otel.dropped_{kind}_count", 0) for kind in ("attributes", "events")]
    return Span(
        # Older releases print ids without their leading zeros.
        trace_id=id_hex(span.trace_id.zfill(2 * TRACE_ID_BYTES), TRACE_ID_BYTES),
        span_id=id_hex(span.span_id.zfill(2 * SPAN_ID_BYTES), SPAN_ID_BYTES),
        parent_id=parent_hex(parents[0].zfill(2 * SPAN_ID_BYTES)) if parents else "",
        name=span.name,
        attributes=tags,
        events=[Event(str(fields.pop("event", "")), fields) for fields in logs],
        failed=error in (True, "true") or code == "ERROR",
        status_message=str(tags.pop("otel.status_description", "")),
        dropped=sum(msgspec.convert(dropped, list[int], strict=False)),
        start=span.start * 1000,
        end=(span.start + span.duration) * 1000,
        scope=str(tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", "")),
        service=process.service,
        version=str(_attributes(process.tags).get("service.version", "")),
    )


def _attributes(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}
