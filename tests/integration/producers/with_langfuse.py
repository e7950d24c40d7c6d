import sys

import errands
from langfuse import Langfuse, observe
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

provider = errands.gated_provider()
Langfuse(
    public_key="pk",
    secret_key="sk",
    base_url=errands.URL,
    tracer_provider=provider,
    span_exporter=InMemorySpanExporter(),
)
for scenario in sys.argv[1:]:
    if scenario.startswith("langgraph_"):
        from langfuse.langchain import CallbackHandler

        errands.langgraph(scenario.removeprefix("langgraph_"), callbacks=[CallbackHandler()])
    else:
        import langfuse.openai  # noqa: F401 (importing it instruments the client)

        errand = observe(name="errand", as_type="agent", capture_input=False)(getattr(errands, scenario))
        errand(observe(as_type="tool")(errands.get_parcel))
