#!/usr/bin/env bash
# Installs redis-server: conda-forge's build where micromamba is at hand, which needs no root, else Debian's.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if PATH=$tools/bin:$PATH command -v redis-server >/dev/null; then exit 0; fi

if command -v micromamba >/dev/null && micromamba create -y -q -p "$tools/redis" -c conda-forge redis-server; then
  mkdir -p "$tools/bin"
  ln -sf "$tools/redis/bin/redis-server" "$tools/bin/redis-server"
else
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo apt-get update -q
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends redis-server
fi
