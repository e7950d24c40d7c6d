"""Phoenix's spans, from its REST API or as the rows of its data frame."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import flattened, folded, text
from otel_gate.formats.span_dump import attributes_of, span_of
from otel_gate.model.span import Span

_KIND = "openinference.span.kind"
_PARSED = "tool.parameters"  # JSON text that Phoenix stores as an object


def recognises(document: Mapping[str, Any]) -> bool:
    return "span_kind" in document and ("context" in document or "context.trace_id" in document)


def read(document: Mapping[str, Any]) -> Iterator[Span]:
    fields = folded({key.removeprefix("context."): value for key, value in document.items()})
    attributes = attributes_of(document.get("attributes"))
    for column, value in document.items():
        if (key := column.removeprefix("attributes.")) != column and value is not None:
            attributes.update([(key, text(value))] if key == _PARSED else flattened(key, value))
    # The REST API moves the kind out of the attributes, and has one for spans that came with none.
    if (kind := text(document["span_kind"]).upper()) not in ("", "UNKNOWN"):
        attributes.setdefault(_KIND, kind)
    yield span_of(fields, attributes)
