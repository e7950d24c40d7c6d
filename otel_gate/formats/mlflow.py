"""MLflow's traces: `Trace.to_json()` of versions 2 and 3, the REST API's, and the rows of `search_traces()`."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import folded, mapping, objects, pick, text
from otel_gate.formats.span_dump import attributes_of, span_of
from otel_gate.model.span import Span
from otel_gate.model.values import parse_or_keep

_METADATA = ("trace_metadata", "request_metadata")
_OTHER_KINDS = {"gen_ai.operation.name", "langfuse.observation.type"}
_OTHER_OUTPUTS = {"gen_ai.output.messages", "gen_ai.tool.call.result", "langfuse.observation.output"}


def recognises(document: Mapping[str, Any]) -> bool:
    if "spans" in document:
        return any(key in document for key in ("trace_info", *_METADATA))
    return ("info" in document and "spans" in mapping(document.get("data"))) or _is_span(document)


def read(document: Mapping[str, Any]) -> Iterator[Span]:
    info = mapping(pick(document, "info", "trace_info")) or document
    metadata = attributes_of(pick(info, *_METADATA))
    ids = {"session.id": metadata.get("mlflow.trace.session"), "user.id": metadata.get("mlflow.trace.user")}
    spans = [document] if _is_span(document) else (mapping(document.get("data")) or document).get("spans")
    for span in objects(spans, "an MLflow trace's spans"):
        fields = folded(span)
        if (trace_id := text(fields.get("traceid"))).startswith(("tr-", "trace:/")):
            fields["traceid"] = trace_id[-32:]
        attributes = attributes_of(given := span.get("attributes"))
        if not isinstance(given, list):
            attributes = {key: _as_set(key, value) for key, value in attributes.items()}
        if _is_converted(attributes):
            attributes.pop("mlflow.spanType", None)
        yield span_of(fields, {key: id for key, id in ids.items() if id} | attributes)


def _is_span(document: Mapping[str, Any]) -> bool:
    return "mlflow.traceRequestId" in mapping(document.get("attributes"))


def _is_converted(attributes: dict[str, Any]) -> bool:
    """MLflow adds attributes to a span that came by OTLP. They say less than its own, so they must not win."""
    if _OTHER_KINDS.isdisjoint(attributes):
        return False
    return "mlflow.spanOutputs" not in attributes or not _OTHER_OUTPUTS.isdisjoint(attributes)


def _as_set(key: str, value: Any) -> Any:
    """MLflow stores every value as JSON, those of other instrumentations too. Its own are JSON on the wire as well."""
    if key.startswith("mlflow."):
        return value
    parsed = parse_or_keep(value)
    is_json_text = isinstance(parsed, dict) or (isinstance(parsed, list) and any(map(mapping, parsed)))
    return value if is_json_text else parsed
