#!/usr/bin/env bash
# The official instrumentations that put content in log records, for Python and JavaScript. Needs Node.js and npm.
set -euo pipefail

work=${TOOLS_DIR:-$HOME/.cache/otel-gate-tools}/logged
project=$(cd "$(dirname "$0")/../../.." && pwd)
pins=$project/tests/integration/logged

stamp=$(cat "$pins/requirements.txt" "$pins/package.json" "$project/pyproject.toml" | cksum)
if [ "$(cat "$work/installed" 2>/dev/null)" = "$stamp" ]; then exit 0; fi

uv venv --quiet --allow-existing --python "$project/.venv/bin/python" "$work/python"
uv pip install --quiet --python "$work/python/bin/python" -r "$project/pyproject.toml" -r "$pins/requirements.txt"
cp "$pins/package.json" "$work"
npm install --prefix "$work" --no-audit --no-fund --ignore-scripts --loglevel=error
echo "$stamp" >"$work/installed"
