import sys

import errands
import mlflow
from mlflow.entities.trace_location import MlflowExperimentLocation

errands.gated_provider()
mlflow.tracing.set_destination(MlflowExperimentLocation("1"))
for scenario in sys.argv[1:]:
    if scenario.startswith("langgraph_"):
        mlflow.langchain.autolog()
        errands.langgraph(scenario.removeprefix("langgraph_"))
    else:
        getattr(mlflow, scenario.partition("_")[0]).autolog()
        with mlflow.start_span("errand", "AGENT") as span:
            span.set_outputs(getattr(errands, scenario)(mlflow.trace(errands.get_parcel, span_type="TOOL")))
