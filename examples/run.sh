#!/usr/bin/env bash
# Builds and runs an MoE layer.
#   examples/run.sh                      on generated weights, as packed WINT2
#   examples/run.sh model-folder         on a real model: floats as WINT2, others as they are
#   examples/run.sh model.safetensors    the same, from its shards or their index.json
#   examples/run.sh model.gguf           on a real model, in its own types
# With a model, --help lists the options.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/setup.sh"

# All three share one folder, so the library is compiled once.
# build_target TARGET CMAKE_OPTION...
build_target() {
    configure examples -DBUILD_TESTING=OFF -DMOEOPS_BENCH=OFF -DMOEOPS_PYTHON=OFF "${@:2}"
    compile --target "$1"
}

# Some model stores keep GGUF files under names with no extension.
names_gguf() {
    for argument; do
        [[ ${argument,,} == *.gguf ]] && return
        [[ -f $argument ]] && cmp -s -n 4 -- "$argument" <(echo GGUF) && return
    done
    return 1
}

# The copy of the list is made last, so an interrupted install starts again.
install_gguf_reader() {
    local requirements=$root/examples/python/gguf_requirements.txt
    cmp -s "$requirements" "$venv/installed.txt" && [[ -x $venv/bin/python ]] && return
    echo "Installing the gguf package in $venv"
    quietly python3 -m venv --clear "$venv"
    quietly "$venv/bin/pip" install -r "$requirements"
    cp "$requirements" "$venv/installed.txt"
}

if (($# == 0)); then
    require_toolchain
    build_target moeops-layer
    exec "$build/bin/moeops-layer"
elif names_gguf "$@"; then
    require_toolchain python3 python3-dev python3-venv
    venv=$builds/build-gguf-venv
    install_gguf_reader
    build_target moeops-python -DMOEOPS_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python"
    # A package of links follows the source, where an installed one would go stale.
    mkdir -p "$build/package/moeops"
    ln -sf "$root"/python/moeops/*.py ../../python/_native.abi3.so "$build/package/moeops"
    PYTHONPATH=$build/package exec "$venv/bin/python" "$root/examples/python/gguf_layer.py" "$@"
else
    require_toolchain libjansson-dev
    build_target moeops-checkpoint
    exec "$build/bin/moeops-checkpoint" "$@"
fi
