#!/usr/bin/env bash
# Builds and installs the Python package, and runs its tests. Arguments go to pytest:
# tests/python/run.sh -k layer, or tests/python/run.sh tests/oracles
set -euo pipefail
# shellcheck source=tests/python/setup.sh
source "$(dirname "$0")/setup.sh"

install_package
run_pytest "$@"
