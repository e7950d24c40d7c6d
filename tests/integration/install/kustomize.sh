#!/usr/bin/env bash
# Installs kustomize from conda-forge. Needs micromamba, unless kustomize is already on PATH.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if command -v kustomize >/dev/null; then exit 0; fi

micromamba create --yes --quiet --prefix "$tools/kustomize" --channel conda-forge kustomize
mkdir -p "$tools/bin"
ln -sf "$tools/kustomize/bin/kustomize" "$tools/bin/"
