import errands
from any_agent import AgentConfig, AnyAgent
from opentelemetry import trace

# Importing any-agent sets the global provider.
for processor in errands.processors():
    trace.get_tracer_provider().add_span_processor(processor)
options = {"instructions": errands.INSTRUCTIONS, "tools": [errands.get_parcel], "callbacks": []}
config = AgentConfig(model_id="openai:gpt-4o-mini", api_base=f"{errands.URL}/v1", **options)
AnyAgent.create("tinyagent", config).run(errands.TASK)
