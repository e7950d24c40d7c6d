"""Runs the producers. `python -m tests.integration.producers.run [PRODUCER...]` records them into tests/data."""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.integration.producers.stage import stage

HERE = Path(__file__).parent
RECORDED = HERE.parents[1] / "data" / "producers"
ENVIRONMENTS = Path(os.environ.get("TOOLS_DIR", Path.home() / ".cache/otel-gate-tools")) / "producers"

NOT_KEPT = ("gate.", "code.", "span_source")  # the tags, and paths on the machine that recorded
CLIENTS = ("openai_chat", "openai_responses", "anthropic_messages", "gemini")
LANGGRAPH = ("langgraph_openai", "langgraph_anthropic", "langgraph_gemini")
# Each producer's environment and scenarios.
PRODUCERS = {
    "langfuse": ("platforms", (*LANGGRAPH, *CLIENTS[:2])),
    "mlflow": ("platforms", (*LANGGRAPH, *CLIENTS)),
    "langsmith": ("platforms", (*LANGGRAPH, *CLIENTS)),
    "monocle": ("platforms", (*LANGGRAPH, *CLIENTS)),
    "semantic_kernel": ("frameworks", ("openai_agent",)),
    "any_agent": ("frameworks", ("openai_agent",)),
    "genkit": ("frameworks", ("openai_agent",)),
}


def run(producer, *scenarios):
    """The OTLP/JSON requests that the producer sent, with the processor's tags on them."""
    with stage() as (url, received), tempfile.TemporaryDirectory() as home:
        variables = {"PATH": os.environ["PATH"], "HOME": home, "PYTHONPATH": str(HERE.parents[2]), "STAGE_URL": url}
        variables |= {f"{name}_API_KEY": "test" for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "LANGSMITH")}
        variables |= {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, "LANGSMITH_ENDPOINT": url}
        variables |= {"MLFLOW_TRACKING_URI": url, "MLFLOW_USE_DEFAULT_TRACER_PROVIDER": "false"}
        variables |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "ANTHROPIC_OPEN_TELEMETRY": "false"}
        variables |= {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
        variables |= {"LITELLM_LOCAL_MODEL_COST_MAP": "true", "HF_HUB_OFFLINE": "1"}
        python = ENVIRONMENTS / PRODUCERS[producer][0] / "bin" / "python"
        command = [python, HERE / f"with_{producer}.py", *scenarios]
        subprocess.run(command, env=variables, cwd=home, check=True, timeout=240)
    return received


def record(producer, scenario):
    lines = []
    for request in run(producer, scenario):
        for scope in (scope for group in request["resourceSpans"] for scope in group["scopeSpans"]):
            for span in scope["spans"]:
                kept = (pair for pair in span.get("attributes", ()) if not pair["key"].startswith(NOT_KEPT))
                span["attributes"] = list(kept)
        lines.append(json.dumps(request, separators=(",", ":")))
    (RECORDED / producer).mkdir(parents=True, exist_ok=True)
    (RECORDED / producer / f"{scenario}.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), mtime=0))


if __name__ == "__main__":
    for name in sys.argv[1:] or PRODUCERS:
        for each in PRODUCERS[name][1]:
            record(name, each)
