#!/usr/bin/env bash
# The LiteLLM proxy, in an environment of its own because it pins many packages.
set -euo pipefail
tools="${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}"
mkdir -p "$tools/bin"

if [ ! -x "$tools/bin/litellm" ]; then
    rm -rf "$tools/litellm"
    uv venv -q --python python3 "$tools/litellm"
    uv pip install -q --python "$tools/litellm/bin/python" 'litellm[proxy]==1.108.22'
    ln -sf "$tools/litellm/bin/litellm" "$tools/bin/litellm"
fi
