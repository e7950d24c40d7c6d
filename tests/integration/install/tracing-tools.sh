#!/usr/bin/env bash
# Gives each tracing tool an environment of its own, with otel-gate's dependencies but not otel-gate.
set -euo pipefail

work=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}/tracing-tools
project=$(cd "$(dirname "$0")/../../.." && pwd)
stamp=$(cat "$0" "$project/pyproject.toml" | cksum)
if [ "$(cat "$work/installed" 2>/dev/null)" = "$stamp" ]; then exit 0; fi

while read -r tool packages; do
  uv venv --quiet --allow-existing --python "$project/.venv/bin/python" "$work/$tool"
  uv pip install --quiet --python "$work/$tool/bin/python" --requirement "$project/pyproject.toml" $packages
done <<LIST
phoenix arize-phoenix-otel==0.17.2 opentelemetry-sdk==1.46.2
logfire logfire==6.3.0 opentelemetry-sdk==1.46.2
langfuse langfuse==5.4.0 opentelemetry-sdk==1.46.2
traceloop traceloop-sdk==0.62.4 httpx requests opentelemetry-sdk==1.45.2
mlflow mlflow-tracing==3.19.0 opentelemetry-sdk==1.46.2
LIST
echo "$stamp" >"$work/installed"
