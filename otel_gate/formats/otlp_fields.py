"""OTLP requests that `otlp_json` does not take: under protobuf's own field names, or inside an envelope."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import folded, objects
from otel_gate.formats.span_dump import attributes_of, span_of
from otel_gate.model.span import Span


def recognises(document: Mapping[str, Any]) -> bool:
    return "resource_spans" in document or "resourceSpans" in document


def read(document: Mapping[str, Any]) -> Iterator[Span]:
    for group in _listed(folded(document), "resourcespans"):
        for scoped in _listed(group, "scopespans"):
            for span in _listed(scoped, "spans"):
                origin = {"resource": group.get("resource"), "scope": scoped.get("scope")}
                yield span_of(span | origin, attributes_of(span.get("attributes")))


def _listed(fields: dict[str, Any], key: str) -> Iterator[dict[str, Any]]:
    return map(folded, objects(fields.get(key), key))
