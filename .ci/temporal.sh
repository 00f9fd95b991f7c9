#!/bin/sh
# Installs Temporal's command line, which holds its development server, under .tools/.
set -eu
cd "$(dirname "$0")/.."

if [ ! -x .tools/temporal/bin/temporal ]; then
    micromamba create --yes --quiet --prefix "$PWD/.tools/temporal" --channel conda-forge \
        temporalio-cli
fi
