#!/usr/bin/env bash
# The Phoenix and MLflow servers that results are written to, each in an environment of its own.
set -euo pipefail

work=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}/result-servers
stamp=$(cksum <"$0")
if [ "$(cat "$work/installed" 2>/dev/null)" = "$stamp" ]; then exit 0; fi

# Phoenix's server does not start with opentelemetry-sdk 1.46.
while read -r tool packages; do
  uv venv --quiet --allow-existing --python python3 "$work/$tool"
  uv pip install --quiet --compile-bytecode --python "$work/$tool/bin/python" $packages
done <<LIST
phoenix arize-phoenix==20.26.1 opentelemetry-sdk==1.45.2
mlflow mlflow==3.19.0
LIST
echo "$stamp" >"$work/installed"
