"""LangSmith's runs, from its API, SDKs or command line, as the spans that its own OpenTelemetry exporter writes."""

from collections.abc import Iterator, Mapping
from typing import Any

from otel_gate.formats.fields import mapping, nanoseconds, objects, pick, text, tool_id, without_unset
from otel_gate.formats.ids import SPAN_ID_BYTES, TRACE_ID_BYTES
from otel_gate.model.span import Event, Span
from otel_gate.model.values import parse

_OPERATIONS = {"llm": "chat", "tool": "execute_tool", "retriever": "embeddings", "embedding": "embeddings"}
_THREAD = ("session_id", "thread_id", "conversation_id")  # in the metadata: a run's own session_id is its project


def recognises(document: Mapping[str, Any]) -> bool:
    return "run_type" in document and bool(pick(document, "id", "run_id"))


def read(run: Mapping[str, Any], parent: Span | None = None) -> Iterator[Span]:
    own_id, start = pick(run, "id", "run_id"), nanoseconds(run.get("start_time"))
    ancestors, error = _ancestors(run), text(run.get("error"))
    trace_id = run.get("trace_id") or (parent.trace_id if parent else next(iter(ancestors), own_id))
    span = Span(
        trace_id=tool_id(trace_id, TRACE_ID_BYTES),
        span_id=tool_id(own_id, SPAN_ID_BYTES),
        parent_id=parent.span_id if parent else tool_id(ancestors[-1] if ancestors else None, SPAN_ID_BYTES),
        name=text(run.get("name")),
        attributes=without_unset(_attributes(run)),
        events=[Event("exception", {"exception.type": "Exception", "exception.message": error})] if error else (),
        failed=bool(error) or text(run.get("status")).lower() == "error",
        status_message=error,
        start=start,
        end=nanoseconds(run.get("end_time")) or start,
        scope="langsmith",
    )
    yield span
    for child in objects(run.get("child_runs"), "child_runs"):
        yield from read(child, span)


def _ancestors(run: Mapping[str, Any]) -> list[Any]:
    """From the root down."""
    listed = run.get("parent_run_ids")
    return [*(listed if isinstance(listed, list) else ()), *filter(None, [run.get("parent_run_id")])]


def _attributes(run: Mapping[str, Any]) -> dict[str, Any]:
    kind = text(run.get("run_type")).lower().replace("chat_model", "llm")  # as LangChain's local tracers call it
    extra = mapping(parse(run.get("extra")))
    metadata = mapping(extra.get("metadata") or pick(run, "metadata", "custom_metadata"))
    attributes = {f"langsmith.metadata.{key}": value for key, value in metadata.items()} | {
        "langsmith.span.kind": kind,
        "gen_ai.operation.name": _OPERATIONS.get(kind, kind),
        "gen_ai.prompt": text(run.get("inputs") or None),
        "gen_ai.completion": text(run.get("outputs") or None),
        "session.id": text(run.get("thread_id") or pick(metadata, *_THREAD)),
    }
    if kind == "tool":
        attributes["gen_ai.tool.name"] = run.get("name")
        attributes["gen_ai.tool.call.id"] = extra.get("tool_call_id") or metadata.get("tool_call_id")
    elif kind in ("llm", "embedding"):  # any other run's tokens are the sum of its children's
        parameters = mapping(extra.get("invocation_params"))
        usage, details = mapping(run.get("token_usage")) or run, mapping(run.get("prompt_token_details"))
        details = mapping(details.get("raw")) or details
        attributes |= {
            "gen_ai.system": metadata.get("ls_provider"),
            "gen_ai.request.model": metadata.get("ls_model_name") or pick(parameters, "model", "model_name"),
            "gen_ai.tool.definitions": text(parameters.get("tools") or None),
            "gen_ai.usage.input_tokens": usage.get("prompt_tokens") or None,
            "gen_ai.usage.output_tokens": usage.get("completion_tokens") or None,
            "gen_ai.usage.cache_read.input_tokens": details.get("cache_read"),
            "gen_ai.usage.cache_creation.input_tokens": details.get("cache_creation"),
        }
    return attributes
