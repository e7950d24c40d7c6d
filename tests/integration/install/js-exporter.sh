#!/usr/bin/env bash
# Installs the official JavaScript OTLP/JSON and gRPC exporters. Needs Node.js and npm.
set -euo pipefail

work=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}/js-exporter
manifest=$(cd "$(dirname "$0")/../js" && pwd)/package.json
if cmp -s "$manifest" "$work/installed.json"; then exit 0; fi

mkdir -p "$work"
cd "$work"
cp "$manifest" package.json
npm install --no-audit --no-fund --ignore-scripts --loglevel=error
cp package.json installed.json
