#!/usr/bin/env bash
# Builds otelcol-gate from the builder manifest. Needs Go. Rebuilds only when the manifest changes.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
manifest=$(cd "$(dirname "$0")/../../.." && pwd)/collector-config/builder.yaml
work=$tools/collector
if [ -x "$tools/bin/otelcol-gate" ] && cmp -s "$manifest" "$work/built.yaml"; then exit 0; fi

rm -rf "$work"
mkdir -p "$work" "$tools/bin"
cd "$work"
cp "$manifest" builder.yaml
version=$(sed -n 's/^  version: //p' builder.yaml)
CGO_ENABLED=0 go run "go.opentelemetry.io/collector/cmd/builder@v$version" --config builder.yaml
mv build/otelcol-gate "$tools/bin/"
mv builder.yaml built.yaml
