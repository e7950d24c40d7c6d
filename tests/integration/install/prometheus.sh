#!/usr/bin/env bash
# Unpacks prometheus and promtool from Debian's package. Installing the package would start a system service.
set -euo pipefail

tools=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}
if command -v prometheus >/dev/null && command -v promtool >/dev/null; then exit 0; fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
apt-get download prometheus || { apt-get update && apt-get download prometheus; }
dpkg-deb --extract prometheus_*.deb package
mkdir -p "$tools/bin"
mv package/usr/bin/prometheus package/usr/bin/promtool "$tools/bin/"
