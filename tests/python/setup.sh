# shellcheck shell=bash
# Sourced by tests/python/run.sh and .ci/run: a virtual environment with the package in it.
# shellcheck source=examples/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../examples/setup.sh"

dist=$builds/build-dist
# uv installs no bytecode, and without any, every test process would compile PyTorch anew.
unset PYTHONDONTWRITEBYTECODE

# require_python PACKAGE...: installs them in $venv, with what the tests need. It takes uv less than
# a minute to install the 6 GB that PyTorch and Paddle come to.
require_python() {
    require_venv
    quietly "$venv/bin/uv" pip install --python "$venv" -r "$root/tests/python/requirements.txt" "$@"
}

# Builds an sdist in $dist and a wheel from that sdist, and installs the wheel.
install_package() {
    require_toolchain python3
    require_python ninja==1.13.0
    echo "Building in $dist"
    rm -rf "$dist"
    CMAKE_ARGS="$(backend_options) ${CMAKE_ARGS:-}" PATH=$venv/bin:$PATH \
        quietly uv build --python "$venv" --out-dir "$dist" "$root"
    quietly "$venv/bin/pip" install --force-reinstall --no-deps "$dist"/*.whl
    touch "$venv/stamp" # for examples/run.sh
}

# run_pytest PYTEST_OPTION...: python/ is on no import path, so the tests get the installed package.
run_pytest() {
    (cd "$root" && OMP_WAIT_POLICY=passive "$venv/bin/pytest" -q -p no:cacheprovider "$@")
}
