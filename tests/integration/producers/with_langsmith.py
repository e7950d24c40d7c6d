import sys

import errands
import langsmith
from langsmith import wrappers

client = langsmith.Client(otel_tracer_provider=errands.gated_provider(), tracing_mode="otel", info={})
with langsmith.tracing_context(client=client, enabled=True):
    for scenario in sys.argv[1:]:
        if scenario.startswith("langgraph_"):
            errands.langgraph(scenario.removeprefix("langgraph_"))
        else:
            errand = langsmith.traceable(name="errand", process_inputs=lambda _: {})(getattr(errands, scenario))
            wrap = getattr(wrappers, f"wrap_{scenario.partition('_')[0]}")
            errand(langsmith.traceable(errands.get_parcel, run_type="tool"), wrap)
client.flush()
