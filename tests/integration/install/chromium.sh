#!/usr/bin/env bash
# Installs Debian's Chromium, in which the report page is tested.
set -euo pipefail

if command -v chromium >/dev/null; then exit 0; fi
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
$sudo apt-get update -q
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends chromium
