"""Phoenix's spans, from either of its REST routes or as the rows of its data frame."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import flattened, folded, text
from otel_gate.formats.span_dump import attributes_of, span_of
from otel_gate.model.span import Span

_KIND = "openinference.span.kind"
_PARSED = "tool.parameters"  # JSON text that Phoenix stores as an object
_OTLP_FIELDS = {"trace_id", "span_id", "start_time_unix_nano", "dropped_links_count"}
_GENAI = {"gen_ai.operation.name", "gen_ai.request.model", "gen_ai.tool.name"}
_GENAI_OUTPUT = {"gen_ai.output.messages", "gen_ai.tool.call.result"}


def recognises(document: Mapping[str, Any]) -> bool:
    has_context = "context" in document or "context.trace_id" in document
    return ("span_kind" in document and has_context) or document.keys() >= _OTLP_FIELDS


def read(document: Mapping[str, Any]) -> Iterator[Span]:
    fields = folded({key.removeprefix("context."): value for key, value in document.items()})
    attributes = attributes_of(document.get("attributes"))
    for column, value in document.items():
        if (key := column.removeprefix("attributes.")) != column and value is not None:
            attributes.update([(key, text(value))] if key == _PARSED else flattened(key, value))
    if _is_converted(attributes):
        attributes.pop(_KIND, None)
    elif (kind := text(document.get("span_kind")).upper()) not in ("", "UNKNOWN"):
        attributes.setdefault(_KIND, kind)  # the REST API moves it out of the attributes
    yield span_of(fields, attributes)


def _is_converted(attributes: dict[str, Any]) -> bool:
    """Phoenix adds OpenInference attributes to a GenAI span. They say less than its own, so they must not win."""
    if _GENAI.isdisjoint(attributes):
        return False
    has_content = "input.value" in attributes or "llm.output_messages.0.message.role" in attributes
    return not (has_content and _GENAI_OUTPUT.isdisjoint(attributes))  # else its producer wrote both kinds
