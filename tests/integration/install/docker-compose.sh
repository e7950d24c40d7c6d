#!/usr/bin/env bash
# Installs docker-compose from conda-forge. Needs micromamba, unless docker-compose is already on PATH.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if command -v docker-compose >/dev/null; then exit 0; fi

micromamba create --yes --quiet --prefix "$tools/docker-compose" --channel conda-forge docker-compose
mkdir -p "$tools/bin"
ln -sf "$tools/docker-compose/bin/docker-compose" "$tools/bin/"
