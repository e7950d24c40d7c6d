#!/usr/bin/env bash
# llama.cpp's server from conda-forge, and SmolLM2-360M-Instruct converted for it.
set -euo pipefail
tools="${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}"
model="$tools/models/smollm2-360m-instruct.gguf"
mkdir -p "$tools/bin" "$tools/models"

if [ ! -x "$tools/bin/llama-server" ]; then
    command -v micromamba >/dev/null || { echo "llama.sh: micromamba is needed to install llama.cpp" >&2; exit 1; }
    rm -rf "$tools/llama"
    micromamba create -y -q -p "$tools/llama" --override-channels -c conda-forge 'llama.cpp=*=cpu*'
    ln -sf "$tools/llama/bin/llama-server" "$tools/bin/llama-server"
fi

if [ ! -f "$model" ]; then
    scratch="$(mktemp -d "$tools/convert.XXXXXX")"
    trap 'rm -rf "$scratch"' EXIT
    python3 -m venv "$scratch/venv"
    "$scratch/venv/bin/pip" install -q gguf huggingface_hub
    "$scratch/venv/bin/python" "$(dirname "$0")/smollm_to_gguf.py" "$scratch/source" "$scratch/model.gguf"
    mv "$scratch/model.gguf" "$model"
fi
