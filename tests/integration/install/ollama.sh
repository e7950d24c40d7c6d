#!/usr/bin/env bash
# Ollama's CPU build from conda-forge. Its test gives it the model that llama.sh converts.
set -euo pipefail
tools="${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}"
mkdir -p "$tools/bin"

if [ ! -x "$tools/bin/ollama" ]; then
    command -v micromamba >/dev/null || { echo "ollama.sh: micromamba is needed to install Ollama" >&2; exit 1; }
    rm -rf "$tools/ollama"
    micromamba create -y -q -p "$tools/ollama" --override-channels -c conda-forge 'ollama=0.24.0=cpu*'
    ln -sf "$tools/ollama/bin/ollama" "$tools/bin/ollama"
fi
