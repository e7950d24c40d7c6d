#!/usr/bin/env bash
# Builds Prometheus 3.16, which neither Debian 12 nor conda-forge has, as prometheus3. Needs Go.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if [ -x "$tools/bin/prometheus3" ]; then exit 0; fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# The tag leaves out service discovery for the clouds, which is most of the code.
CGO_ENABLED=0 GOBIN=$work go install -tags remove_all_sd github.com/prometheus/prometheus/cmd/prometheus@v0.316.0
mkdir -p "$tools/bin"
mv prometheus "$tools/bin/prometheus3"
