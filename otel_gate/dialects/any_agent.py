"""any-agent: the GenAI conventions, but with what a model wrote or a tool returned in `gen_ai.output`."""

from msgspec.structs import replace

from otel_gate.dialects import genai
from otel_gate.dialects.messages import MOST_PARTS, call_of, with_output
from otel_gate.dialects.results import with_result
from otel_gate.model.span import Span
from otel_gate.model.step import Step, Turn
from otel_gate.model.values import OVER_LIMIT, as_text, parse_or_keep, parse_quickly


def read(span: Span) -> Step | None:
    attributes = span.attributes
    output, operation = attributes["gen_ai.output"], attributes.get("gen_ai.operation.name")
    if operation == "execute_tool":
        step = replace(genai.tool_step(span), arguments=parse_or_keep(attributes.get("gen_ai.tool.args")))
        return with_result(step, "null" if output == "{}" else output)  # "{}" is how it writes None
    if operation != "call_llm":
        return genai.read(span)
    # Its `gen_ai.output.type` says what the output happened to be, and not what was asked for.
    step = replace(genai.model_step(span), output_missing=False, wants_json=False)
    match parse_quickly(output):
        case [{"tool.name": _}, *_] as listed if len(listed) <= MOST_PARTS:
            named = (call for call in listed if isinstance(call, dict))
            calls = [call_of({"name": call.get("tool.name"), "arguments": call.get("tool.args")}) for call in named]
            return replace(step, text="", calls=calls)
        case parsed:
            return step if parsed is OVER_LIMIT else with_output(step, [Turn("assistant", as_text(output))])
