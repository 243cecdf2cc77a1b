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

if (($# == 0)); then
    require_toolchain
    configure examples -DBUILD_TESTING=OFF -DMOEOPS_BENCH=OFF
    compile --target moeops-layer
    exec "$build/bin/moeops-layer"
fi

# The stamp is made last, so an interrupted install starts again.
if [[ ! -f $venv/stamp || $(find "$root"/{include,python,src} -type f -newer "$venv/stamp") ]]; then
    require_toolchain python3
    require_venv
    echo "Installing the package and PyTorch in $venv"
    CMAKE_ARGS=$(backend_options) quietly "$venv/bin/uv" pip install --python "$venv" \
        --reinstall-package moeops "${root}[transformers]"
    touch "$venv/stamp"
fi
exec "$venv/bin/python" "$root/examples/python/model_layer.py" "$@"
