# shellcheck shell=bash
# Sourced by examples/run.sh, tests/run.sh and .ci/run: installs what is missing, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
builds=${MOEOPS_BUILD_ROOT:-$root}
venv=$builds/build-python
jobs=$(getconf _NPROCESSORS_ONLN)

compiles() {
    "${CC:-cc}" -x c -fsyntax-only - <<<"$1" &>/dev/null
}

# Looks for the tool or header and not for the package, so that any way of installing it counts.
have() {
    case $1 in
    gcc) command -v "${CC:-cc}" ;;
    ninja-build) command -v ninja ;;
    xz-utils) command -v xz ;;
    g++) command -v "${CXX:-c++}" ;;
    libc6-dev) compiles '#include <stdio.h>' ;;
    libjansson-dev) compiles '#include <jansson.h>' ;;
    libcmocka-dev) compiles $'#if !__has_include(<cmocka.h>)\n#error\n#endif' ;;
    # gcc brings its own OpenMP; clang does not.
    libomp-dev) ! compiles $'#ifndef __clang__\n#error\n#endif' || compiles '#include <omp.h>' ;;
    python3-dev)
        [[ -f $(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]
        ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    lib* | gcc-* | g++-* | mesa-* | qemu-user | wine64-*) dpkg-query -W -f '${db:Status-Status}' "$1" 2>&1 | grep -x installed ;;
    *) command -v "$1" ;;
    esac &>/dev/null
}

apt_install() {
    local as_root=()
    if ((EUID != 0)); then
        command -v sudo >/dev/null || return 1
        as_root=(sudo)
        # With no terminal, nobody could type a password.
        [[ -t 0 ]] || as_root+=(-n)
    fi
    echo "Installing: $*"
    # One unreachable source fails the update, though the packages may well come from another.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# require DEBIAN_PACKAGE...
require() {
    local missing=() package
    for package; do
        have "$package" || missing+=("$package")
    done
    if ((${#missing[@]} == 0)) || { have apt-get && apt_install "${missing[@]}"; }; then
        return
    fi
    echo "Some packages are missing. On Debian, run this as root, then try again:" >&2
    echo "    apt-get update && apt-get install ${missing[*]}" >&2
    exit 1
}

require_toolchain() {
    require gcc libc6-dev libomp-dev make cmake "$@"
}

# Prints a command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# An environment in $venv, with uv.
require_venv() {
    require python3 python3-dev python3-venv
    [[ -x $venv/bin/uv ]] && return
    python3 -m venv "$venv"
    quietly "$venv/bin/pip" install uv==0.13.15
}

# Leaves out the backends that this CPU would not choose, which builds sooner.
backend_options() {
    if grep -qsw avx512bw /proc/cpuinfo; then
        echo -DMOEOPS_AVX512=ON -DMOEOPS_AVXVNNI=OFF
    elif grep -qsw avx_vnni /proc/cpuinfo; then
        echo -DMOEOPS_AVX512=OFF -DMOEOPS_AVXVNNI=ON
    else
        echo -DMOEOPS_AVX512=OFF -DMOEOPS_AVXVNNI=OFF
    fi
}

# configure NAME CMAKE_OPTION...: sets up the folder $builds/build-NAME, and names it in $build.
configure() {
    build=$builds/build-$1
    local backends=()
    [[ -f $build/CMakeCache.txt ]] || read -ra backends <<<"$(backend_options)"
    quietly cmake -S "$root" -B "$build" "${backends[@]}" "${@:2}"
}

# compile BUILD_OPTION...
compile() {
    echo "Building in $build"
    quietly cmake --build "$build" --parallel "$jobs" "$@"
}

# run_tests CTEST_OPTION...: tests run side by side, so their idle threads must not spin.
run_tests() {
    OMP_WAIT_POLICY=passive ctest --test-dir "$build" --parallel "$jobs" --output-on-failure \
        --no-tests=error "$@"
}
