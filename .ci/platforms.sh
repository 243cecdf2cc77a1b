# shellcheck shell=bash
# Sourced by .ci/run: the steps for other CPUs and other systems.
# shellcheck disable=SC2154 # which sets the variables

# as_cpu QEMU_CPU BACKEND TEST...: the x86 binaries choose that backend, and pass on it.
as_cpu() {
    local offer
    offer=$(MOEOPS_BACKEND=none qemu-x86_64 -cpu "$1" "$build/bin/moeops-minimal" 2>&1) || true
    grep "can run: .*$2\$" <<<"$offer"
    for test in "${@:3}" cpu context convert route masked_scatter kv; do
        echo "$build/tests/test_$test"
    done | MOEOPS_TEST_BACKEND=$2 OMP_WAIT_POLICY=passive quietly \
        xargs -d '\n' -n 1 -P "$jobs" qemu-x86_64 -cpu "$1"
    echo "$1: $2 passes"
}

step_old_cpus() {
    require qemu-user
    configure_tests
    compile --target all
    as_cpu Nehalem portable layer kernels matmul
    as_cpu Haswell avx2 expert_ffn project checkpoint_formats
}

# emulate BACKEND: its source on AVX2. A test that cannot have that backend fails.
emulate() {
    require_toolchain libcmocka-dev libsimde-dev
    configure emulated "${every_backend[@]}" -DMOEOPS_EMULATE_AVXVNNI=ON -DMOEOPS_EMULATE_AVX512=ON \
        -DMOEOPS_INSTALL=OFF -DMOEOPS_EXAMPLES=OFF -DMOEOPS_BENCH=OFF -DCMAKE_CXX_COMPILER=NOTFOUND \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O2 -DMOE_UNSPECIALISED= -Werror'
    compile --target all
    # test_cpu would see through the pretence.
    MOEOPS_TEST_BACKEND=$1 run_tests -E '^cpu$'
}

# passed_at TEST LEVEL: the latest run of test_kernels had that among its tests.
passed_at() {
    grep -F "[       OK ] $1 $2" "$build/Testing/Temporary/LastTest.log"
}

step_avxvnni() {
    emulate avxvnni
    passed_at multiply_panel avxvnni
}

step_avx512() {
    emulate avx512
    passed_at 'matmul WINT2 FAST' avx512+vbmi
    passed_at 'matmul BF16 FAST' avx512+bf16
}

step_arm() {
    dpkg --print-foreign-architectures | grep -qx arm64 || dpkg --add-architecture arm64
    require_toolchain qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross \
        libcmocka-dev:arm64 libgomp1:arm64
    configure arm -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
        -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc -DCMAKE_CXX_COMPILER=NOTFOUND \
        -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 \
        -DMOEOPS_EXAMPLES=OFF -DMOEOPS_BENCH=OFF -DCMAKE_C_FLAGS='-Wconversion -Werror'
    compile --target all
    local -x MOEOPS_TEST_BACKEND=neon
    local i8mm=max,sve=off
    OMP_WAIT_POLICY=passive qemu-aarch64 -cpu $i8mm "$build/tests/test_kernels" &>"$build/kernels.log" &
    local kernels=$!
    # The Cortex-A76 has no I8MM. The first three are about code that all ISAs share, and they
    # take minutes under qemu.
    QEMU_CPU=cortex-a76 run_tests -E '^(batches|far_offsets|rotation|kernels)$'
    QEMU_CPU=$i8mm run_tests -R '^(cpu|expert_ffn|project|checkpoint_formats|pack)$'
    wait "$kernels" || { cat "$build/kernels.log" && false; }
    grep -F '[       OK ] multiply_panel neon+i8mm' "$build/kernels.log"
}

# build_cmocka SYSTEM CMAKE_OPTION...: Debian has it for no other system, so this builds its source,
# and installs it in $cmocka.
build_cmocka() {
    local work=$builds/build-cmocka-$1
    cmocka=$work/installed
    if [[ ! -d $work/source ]]; then
        require xz-utils
        mkdir -p "$work/lists/partial"
        # shellcheck disable=SC2016 # apt expands these
        apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' \
            "Release: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" |
            sort -u >"$work/sources.list"
        local apt=(apt-get -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
            -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
        quietly "${apt[@]}" update
        (cd "$work" && quietly "${apt[@]}" source --download-only cmocka)
        tar -xf "$work"/cmocka_*.orig.tar.xz --strip-components=1 --one-top-level="$work/source"
    fi
    quietly cmake -S "$work/source" -B "$work/build" -DCMAKE_INSTALL_PREFIX="$cmocka" \
        -DCMAKE_BUILD_WITH_INSTALL_RPATH=ON -DWITH_EXAMPLES=OFF "${@:2}"
    quietly cmake --build "$work/build" --target install
}

mingw=x86_64-w64-mingw32

# As MSVC sees it: without GNU's extensions, and among the macros of Windows' own headers.
check_header_for_msvc() {
    require clang-14
    local options=(--target=x86_64-pc-windows-msvc -ffreestanding -fsyntax-only -Iinclude
        -pedantic-errors -Wall -Wextra -Werror '-D__attribute__(x)=error' -include moeops/moeops.h)
    local use='int f(long *p) { return MOE_TENSOR(p, 1, 2).dtype == MOE_I32; }'
    clang-14 "${options[@]}" -x c -std=c11 - <<<"$use"
    clang-14 "${options[@]}" -x c++ -std=c++17 - <<<"$use"
    "$mingw-gcc-posix" -fsyntax-only -Iinclude -Werror -include windows.h examples/minimal.c
}

# gcc must not count on more than 16-byte alignment, in any backend.
check_vector_moves() {
    "$mingw-objdump" -d --no-show-raw-insn "$1" >"$build/code"
    grep -qE 'vmov(ups|dqu).*%ymm' "$build/code"
    diff /dev/null <(grep -E 'vmov(ap|dqa).*%[yz]mm' "$build/code" | grep -F '(' | head)
}

step_windows() {
    # Without the preloader, Wine fails to start whenever Linux puts its heap at an address it needs.
    require_toolchain gcc-mingw-w64-x86-64-posix g++-mingw-w64-x86-64-posix wine wine64-preloader
    check_header_for_msvc
    local cross=(-DCMAKE_SYSTEM_NAME=Windows "-DCMAKE_C_COMPILER=$mingw-gcc-posix")
    build_cmocka windows "${cross[@]}"
    ln -sf libcmocka.dll.a "$cmocka/lib/cmocka.dll.a" # as its package file calls it
    cross+=("-DCMAKE_CXX_COMPILER=$mingw-g++-posix" "-DCMAKE_PREFIX_PATH=$cmocka"
        -DCMAKE_CROSSCOMPILING_EMULATOR=wine)
    local -x WINEPREFIX=$builds/build-wine WINEDEBUG=fixme-all WINEPATH=$cmocka/bin
    for dll in libgomp-1.dll libwinpthread-1.dll; do
        WINEPATH+=";$(dirname "$("$mingw-gcc-posix" -print-file-name=$dll)")"
    done

    # MinGW's isnan and its kin seem to narrow every double.
    configure windows "${cross[@]}" "${only_avx2[@]}" -DCMAKE_C_FLAGS="$warnings -Wno-float-conversion"
    compile --target all
    check_vector_moves "$build/bin/libmoeops.dll"
    "$mingw-objdump" -p "$build/bin/libmoeops.dll" |
        sed -n '/Name Pointer\] Table/,/^$/s/^\t\[ *[0-9]*\] //p' | check_exports
    under_wine run_tests
    passed_at multiply_panel avx2

    # Without inlining, vectors are passed on the stack, which tries its alignment hardest.
    configure windows-static "${cross[@]}" "${every_backend[@]}" -DBUILD_SHARED_LIBS=OFF \
        -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS='-O1 -DMOE_UNSPECIALISED='
    compile --target all
    check_vector_moves "$build/lib/libmoeops.a"
    MOEOPS_TEST_BACKEND=avx2 under_wine run_tests -E '^batches$'
}

# under_wine COMMAND...: starts Wine's services first, or they would keep a test's output open.
under_wine() {
    local status=0
    mkdir -p "$WINEPREFIX"
    (wineserver --persistent && wine wineboot) </dev/null &>"$builds/build-wine/log"
    "$@" || status=$?
    wineserver --kill
    wineserver --wait
    return "$status"
}

# Compiled and linked, with its examples and tests, but not run.
step_macos() {
    require_toolchain clang-14 libomp-14-dev
    require_python ziglang==0.17.1
    local tools=$builds/build-zig zig
    zig=$("$venv/bin/python" -c 'import ziglang; print(ziglang.__path__[0])')/zig
    local -x ZIG_GLOBAL_CACHE_DIR=$tools/cache
    mkdir -p "$tools"
    for command in 'cc -target aarch64-macos' ar ranlib; do
        printf '#!/bin/sh\nexec "%s" %s "$@"\n' "$zig" "$command" >"$tools/${command%% *}"
        chmod +x "$tools/${command%% *}"
    done
    # CMake insists on an install_name_tool, which only installing would run.
    local cross=(-DCMAKE_SYSTEM_NAME=Darwin "-DCMAKE_C_COMPILER=$tools/cc" "-DCMAKE_AR=$tools/ar"
        "-DCMAKE_RANLIB=$tools/ranlib" -DCMAKE_INSTALL_NAME_TOOL=false)
    build_cmocka macos "${cross[@]}"
    configure macos "${cross[@]}" -DCMAKE_CXX_COMPILER=NOTFOUND -DCMAKE_PREFIX_PATH="$cmocka" \
        -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON -DJANSSON_LIBRARY= -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_C_FLAGS="$warnings -O0 -g0 -fno-sanitize=undefined"
    cmake "$build" | grep 'Without OpenMP.*brew install libomp'
    compile --target all
    local library=$build/lib/libmoeops.dylib
    grep -q _sysctlbyname "$library"
    grep -q moe_neon_i8mm_install "$library"
    # There is no libomp to link, but the one file that uses it can be compiled.
    cp "$(clang-14 -print-resource-dir)/include/omp.h" "$tools"
    "$tools/cc" -std=c11 -Wall -Wextra -Werror -Xclang -fopenmp -Iinclude -Isrc -isystem "$tools" \
        -c src/runtime/parallel.c -o "$tools/parallel.o"
    grep -q kmpc_fork_call "$tools/parallel.o"
    diff /dev/null <(grep -ao '/proc/[a-z/]*' "$library" "$tools/parallel.o")
}

# The code that a build for this machine leaves out.
tidy_other_platforms() {
    require libc6-dev-arm64-cross gcc-aarch64-linux-gnu gcc-mingw-w64-x86-64-posix
    local common=(-std=c11 -Wall -Wextra -Iinclude -Isrc -Itests)
    quietly "${tidy[@]}" src/runtime/cpu.c src/kernels/neon/tile_i8mm.c -- "${common[@]}" \
        --target=aarch64-linux-gnu -march=armv8.2-a+dotprod+i8mm -DINSTALL=install \
        -DMOE_ISA=neon -DMOE_BASE_ISA=neon -include kernels/neon/isa.h
    quietly "${tidy[@]}" src/core/call.c src/runtime/{scratch,team}.c tests/support/system.c -- "${common[@]}" \
        "--target=$mingw" -isystem "/usr/$mingw/include"
    quietly "${tidy[@]}" tests/emulation/cpu.c -- "${common[@]}" -mavx2 -DEMULATED_FEATURES=0U \
        -include emulation/avxvnni.h
}
