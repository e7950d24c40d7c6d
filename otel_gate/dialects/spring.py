"""Spring AI: the GenAI conventions for model calls, and its own attributes for the rest."""

from msgspec.structs import replace

from otel_gate.dialects import genai
from otel_gate.dialects.steps import error_of, tool_call
from otel_gate.dialects.tools import own_definition
from otel_gate.model.span import Span
from otel_gate.model.step import Step
from otel_gate.model.tools import Toolbox
from otel_gate.model.values import as_name


def read(span: Span) -> Step:
    get = span.attributes.get
    if get("spring.ai.kind") == "tool_call":
        return tool_call(
            span,
            "tool",
            as_name(get("spring.ai.tool.definition.name")),
            get("spring.ai.tool.call.arguments"),
            get("spring.ai.tool.call.result"),
            description=as_name(get("spring.ai.tool.definition.description")),
            call_id=as_name(get("spring.ai.tool.call.id")),
            read_tools=_own_tool,
        )
    if get("spring.ai.kind") == "vector_store" and get("db.operation.name") == "query":
        return tool_call(
            span, "retrieval", "", get("db.vector.query.content"), get("db.vector.query.response.documents")
        )
    return Step(span, "wrapper", error_of(span))


def read_chat(span: Span) -> Step:
    """In version 1, the call that follows a tool's result reports the tokens of the whole loop so far."""
    return replace(genai.model_step(span), running_total=True)


def _own_tool(span: Span) -> Toolbox | None:
    name, schema = (as_name(span.attributes.get(f"spring.ai.tool.definition.{key}")) for key in ("name", "schema"))
    return own_definition(name, schema)
