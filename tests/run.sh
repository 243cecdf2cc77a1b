#!/usr/bin/env bash
# Builds everything and runs the tests. Arguments go to ctest: tests/run.sh -R example
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"

require_toolchain g++ pkg-config libcmocka-dev libjansson-dev
configure tests
compile --target all
run_tests "$@"
