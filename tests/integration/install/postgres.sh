#!/usr/bin/env bash
# Installs PostgreSQL 14, the oldest that is supported, from conda-forge. Without micromamba, it is Debian's version.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if [ -x "$tools/postgres/bin/initdb" ]; then exit 0; fi

# The server will not run as root, and no other user can read root's home folder.
if [ "$(id -u)" = 0 ]; then sudo= home=/opt/otel-gate-postgres; else sudo=sudo home=$tools/postgres-14; fi
if ! { command -v micromamba >/dev/null && micromamba create -y -q -p "$home" -c conda-forge postgresql=14; }; then
  $sudo apt-get update -q
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends postgresql
  home=$(printf '%s\n' /usr/lib/postgresql/* | tail -n 1)
fi
mkdir -p "$tools"
ln -sfn "$home" "$tools/postgres"
