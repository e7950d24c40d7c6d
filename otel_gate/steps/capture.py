"""How to make each instrumentation record the content that the rules need."""

from otel_gate.steps.span import Span

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OFFICIAL = f"set {_CAPTURE}=SPAN_ONLY and OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental"

# By the start of the instrumentation scope's name.
_REMEDIES = {
    "openinference": "unset the OPENINFERENCE_HIDE_* variables, such as OPENINFERENCE_HIDE_OUTPUTS",
    "pydantic-ai": "pass InstrumentationSettings(include_content=True)",
    "gcp.vertex.agent": f"set {_CAPTURE}=SPAN_ONLY",
    "opentelemetry.instrumentation.genai": f"set {_CAPTURE}=SPAN_ONLY",
    "opentelemetry.instrumentation.openai_v2": _OFFICIAL,
    "opentelemetry.util.genai": _OFFICIAL,
    "strands": "remove gen_ai_unredacted_attributes from OTEL_SEMCONV_STABILITY_OPT_IN",
}


def remedy(span: Span) -> str:
    """What to change so that spans like this one carry their content."""
    attributes = span.attributes
    if span.dropped:
        return "set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=4096 (and OTEL_SPAN_EVENT_COUNT_LIMIT for events)"
    if "gen_ai.output.messages" in attributes:
        return "raise or unset OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT and OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
    if "ai.operationId" in attributes or span.scope == "gen_ai":
        return "set recordInputs and recordOutputs to true in the AI SDK's telemetry settings"
    if "llm.request.type" in attributes or any(key.startswith("traceloop.") for key in attributes):
        return "set TRACELOOP_TRACE_CONTENT=true"
    for scope, advice in _REMEDIES.items():
        if span.scope.startswith(scope):
            return advice
    if attributes.get("gen_ai.operation.name") == "execute_tool":
        return "record gen_ai.tool.call.arguments and gen_ai.tool.call.result on tool spans"
    return _OFFICIAL
