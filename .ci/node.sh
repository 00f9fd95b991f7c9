#!/bin/sh
# Installs the npm packages that the real MCP tests use under .tools/, and Node 26 if need be.
set -eu
cd "$(dirname "$0")/.."

packages="@modelcontextprotocol/conformance@0.2.0-alpha.12
@modelcontextprotocol/server-everything@2026.8.31
@modelcontextprotocol/server-filesystem@2026.8.31"

PATH="$PWD/.tools/node/bin:$PATH"
if ! node -e 'process.exit(+(parseInt(process.versions.node) < 26))' 2>/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/.tools/node" --channel conda-forge 'nodejs>=26'
fi
if [ "$(cat .tools/npm/installed 2>/dev/null)" != "$packages" ]; then
    mkdir -p .tools/npm
    # shellcheck disable=SC2086
    npm install --prefix .tools/npm --save-exact \
        --ignore-scripts --no-audit --no-fund $packages
    printf '%s' "$packages" > .tools/npm/installed
fi
