"""Records tests/data/exports: one LangChain run with a scripted model, as each tool's own package exports it.

usage: python tests/formats/record.py mlflow|langsmith|phoenix FOLDER

Needs langchain, mlflow, arize-phoenix and openinference-instrumentation-langchain. `phoenix` needs a server of your
own at PHOENIX_COLLECTOR_ENDPOINT.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import chain
from langchain_core.tools import tool

SESSION = "chat-7"


@tool
def get_parcel(code: str) -> dict:
    """Find a parcel."""
    if code != "PX-204":
        raise TimeoutError("the depot did not answer")
    return {"code": code, "depot": "Leeds"}


class Scripted(GenericFakeChatModel):
    def _get_ls_params(self, **_):
        return {"ls_provider": "openai", "ls_model_name": "gpt-4o-mini", "ls_model_type": "chat"}

    @property
    def _identifying_params(self):
        return {"model": "gpt-4o-mini"}


def reply(text, given, calls=()):
    usage = {"input_tokens": given, "output_tokens": 20, "total_tokens": given + 20}
    return AIMessage(text, tool_calls=list(calls), usage_metadata=usage)


@chain
def support(question):
    calls = [{"name": "get_parcel", "args": {"code": code}, "id": f"call_{code}"} for code in ("PX-204", "PX-9")]
    model = Scripted(messages=iter([reply("", 210, calls), reply("PX-204 is in Leeds. I cannot find PX-9.", 270)]))
    messages = [HumanMessage(question)]
    messages.append(model.invoke(messages))
    for call in messages[-1].tool_calls:
        try:
            messages.append(get_parcel.invoke(call))
        except TimeoutError as error:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": f"Error: {error}"})
    return model.invoke(messages).content


def run(**config):
    support.invoke("Where are parcels PX-204 and PX-9?", config | {"metadata": {"session_id": SESSION}})


def mlflow_files():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    import mlflow

    os.chdir(tempfile.mkdtemp())
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    mlflow.set_experiment(experiment_id=mlflow.create_experiment("shop", artifact_location="file:///mlruns"))
    mlflow.langchain.autolog()
    with mlflow.start_span("turn"):
        mlflow.update_current_trace(metadata={"mlflow.trace.session": SESSION})
        run()
    mlflow.flush_trace_async_logging()
    yield "mlflow-trace.json", mlflow.get_trace(mlflow.get_last_active_trace_id()).to_json()
    yield "mlflow-frame.jsonl", mlflow.search_traces().to_json(orient="records", lines=True, default_handler=str)


def langsmith_files():
    from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
    from langsmith.schemas import Run

    def flattened(tree):
        yield Run(**tree.model_dump(exclude={"child_runs", "attachments", "serialized", "events"}))
        for child in tree.child_runs:
            yield from flattened(child)

    # With this schema a run has its messages, as it has in LangSmith.
    run(callbacks=[collector := RunCollectorCallbackHandler(_schema_format="original+chat")])
    yield "langsmith-runs.jsonl", "\n".join(each.model_dump_json() for each in flattened(collector.traced_runs[0]))


def phoenix_files():
    import httpx
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from phoenix.client import Client
    from phoenix.otel import register

    provider = register(project_name="shop", protocol="http/protobuf", verbose=False)
    LangChainInstrumentor().instrument(tracer_provider=provider)
    run()
    time.sleep(5)
    url = os.environ["PHOENIX_COLLECTOR_ENDPOINT"] + "/v1/projects/shop/spans"
    yield "phoenix-rest.json", httpx.get(url).text
    yield "phoenix-otlpv1.json", httpx.get(f"{url}/otlpv1").text
    frame = Client().spans.get_spans_dataframe(project_identifier="shop")
    yield "phoenix-frame.jsonl", frame.to_json(orient="records", lines=True)


if __name__ == "__main__":
    folder = Path(sys.argv[2]).resolve()
    for name, text in globals()[f"{sys.argv[1]}_files"]():
        # Stack traces name the folders of the machine that recorded them.
        for path in (sys.prefix, str(Path(__file__).resolve().parents[2])):
            text = text.replace(path, "").replace(json.dumps(path)[1:-1].replace("/", r"\/"), "")
        (folder / name).write_text(text.rstrip() + "\n")
