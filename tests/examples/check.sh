#!/usr/bin/env bash
# check.sh CASE BIN_DIR: runs one test of the examples, in a folder of its own.
set -euo pipefail
root=$(cd "$(dirname "$0")/../.." && pwd)
PATH=$2:$PATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# exits STATUS COMMAND...: keeps what the command prints for `prints`.
exits() {
    local status=0
    "${@:2}" >output 2>&1 || status=$?
    cat output
    ((status == $1)) || fail "the exit status is $status, not $1"
}

# prints PATTERN...: each extended regular expression matches a line of the output.
prints() {
    for pattern; do
        grep -Eq -- "$pattern" output || fail "no line matches: $pattern"
    done
}

# Expert 0 has gate 10 * 2 and up 3, and expert 1 has gate 10 * 3 and up 2. The sigmoids are 1 in
# f32, so both give 60, on an axis each; the weights are 0.75 and 0.25.
test_minimal() {
    exits 0 moeops-minimal
    prints '^45 15$'
}

# 32 tokens with 4 experts each make 128 rows.
test_layer() {
    exits 0 moeops-layer
    prints 'backend [a-z0-9]+, threads [1-9]' 'are generated' \
        '^1\. moe_route .*experts( [0-9]+){4}$' \
        '^2\. moe_expert_count .*:( [0-9]+){16}$' \
        '^3\. moe_token_permute .*rows( [0-9]+){4}$' \
        '^4\. wint2_expert_ffn +128 rows' '^5\. moe_token_unpermute .*combine to -?[0-9]' \
        '^moe_layer, on packed weights, .* [0-9.]+ ms' '^Relative error .* original weights' \
        '^  op by op .* ok$' '^  moe_layer .* ok$'
}

# The groups' best two scores sum to 1 and 7/6, 5/4 and 3/4, then 3/4 and 5/4. Token 2's weights
# are 3/4 and 1/2 over 5/4, and token 0 has filled expert 4.
test_routing() {
    exits 0 moeops-routing
    prints '^  token 0: 0.57 x expert 4 0.43 x expert 3$' '^  token 1: 0.60 x expert 1 0.40 x expert 0$' \
        '^  token 2: 0.60 x expert 4 0.40 x expert 5$' '^  token 2: \(dropped\) 0.40 x expert 5$'
}

test_splice() {
    exits 0 moeops-splice
    diff output - <<'END'
text: 1 1 1 1
image: 10 11 12 13
image: 20 21 22 23
text: 2 2 2 2
image: 30 31 32 33
text: 3 3 3 3
one patch short: masked_scatter: values has 8 elements, but mask selects 12
END
}

# Pages hold 16 tokens: 40 take three, and 64 take four.
test_paged_cache() {
    exits 0 moeops-paged-cache
    prints '^after prefill: 2 sequences of 40 tokens in 6 pages$' \
        '^after decode: 2 sequences of 64 tokens in 8 pages$' \
        'index\[1\] is 256, but the cache has 256 slots$' '^both caches match the reference$'
}

test_decoder() {
    exits 0 moeops-decoder
    prints '^prompt of 40 tokens: error ' '^token 47: error ' '^the layer matches the reference$'
}

test_unknown_backend() {
    MOEOPS_BACKEND=abacus exits 1 moeops-layer
    prints 'MOEOPS_BACKEND is "abacus", but this machine can run: reference'
}

# on_ranks COUNT: the MPI example over shared memory, for any user and any number of cores.
on_ranks() {
    # Open MPI itself leaks. Its session folder is private, so that tests can run side by side.
    ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 TMPDIR=$work OMP_NUM_THREADS=1 \
        OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        "${MPIEXEC:-mpiexec}" -n "$1" --host localhost --oversubscribe --bind-to none \
        --mca plm isolated --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader \
        --mca btl_vader_single_copy_mechanism none moeops-mpi-layer
}

# check_ranks COUNT: 32 tokens with 2 experts each make 64 rows, and every rank gets some. Then the
# last rank gets none, and the others get what they got before.
check_ranks() {
    exits 0 on_ranks "$1"
    local equal="rows, and the result equals one process's$" rows
    prints "^as routed: the ranks receive( [1-9][0-9]*){$1} $equal"
    rows=$(sed -n 's/^as routed: the ranks receive\(.*\) rows.*/\1/p' output)
    ((${rows// /+} == 64)) || fail "the ranks receive$rows rows, not 64 in all"
    prints "dropped: the ranks receive${rows% *} 0 $equal"
}

test_mpi_1_rank() { check_ranks 1; }
test_mpi_2_ranks() { check_ranks 2; }
test_mpi_4_ranks() { check_ranks 4; }

test_mpi_uneven() {
    exits 1 on_ranks 3
    prints '3 ranks cannot share 8 experts evenly'
}

test_ggml_op() {
    exits 0 moeops-ggml-op
    prints "^on "{1,2,4}" of ggml's threads, moe_layer is within [0-9.]+e-0[23] of"
}

# Every checkpoint has 2 experts with H = 128 and I = 64. In BF16 a matrix takes 16384 bytes, and
# the layer six times that.
data_bytes=98304

# entry NAME DTYPE SHAPE BEGIN END
entry() {
    printf '"model.layers.%s.weight":{"dtype":"%s","shape":[%s],"data_offsets":[%s,%s]}' "$@"
}

granite="{\"__metadata__\":{\"format\":\"pt\"},\
$(entry 0.block_sparse_moe.input_linear BF16 2,128,128 0 65536),\
$(entry 0.block_sparse_moe.output_linear BF16 2,128,64 65536 98304)}"

# Gate and up take 2 (4096 + 128 + 3 * 512) bytes, and down 2 (2048 + 128 + 3 * 512): that is 18944
# for 49152 weights, or 3.08 bits. On Gaussian weights a 2-bit code errs by 0.25 to 0.34. Three such
# projections give about sqrt(3) times as much, where an output of zeros would give 1.
test_checkpoint() {
    write-checkpoint file "$granite" $data_bytes
    exits 0 moeops-checkpoint file
    prints '^2 experts take 0\.02 MB in WINT2, or 3\.08 bits a weight$' 'relative error of 0\.[4-6]'
    write-checkpoint file "${granite//layers.0/layers.7}" $data_bytes
    exits 0 moeops-checkpoint file model.layers.7.block_sparse_moe.{in,out}put_linear.weight
    prints 'relative error of 0\.[4-6]'
}

# refuses PATTERN ARGUMENT...
refuses() {
    ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0 exits 1 moeops-checkpoint "${@:2}"
    prints "^error: .*$1"
}

# refuses_edit OLD NEW PATTERN: the Granite file, with the first OLD in its header replaced.
refuses_edit() {
    write-checkpoint file "${granite/"$1"/"$2"}" $data_bytes
    refuses "$3" file
}

test_bad_checkpoints() {
    refuses usage
    refuses 'absent: No such file' absent
    refuses 'not a safetensors file' .
    refuses 'not a safetensors file' "$root/LICENSE"
    for bytes in 0 5 108 90000; do
        write-checkpoint file "$granite" $data_bytes $bytes
        refuses truncated file
    done
    refuses_edit '"shape":' '"shape"' 'bad header'
    refuses_edit output_linear other 'no tensor .*output_linear.weight'
    refuses_edit 2,128,128 256,128 'of three axes'
    refuses_edit BF16 I16 'is I16, but must be'
    refuses_edit 0,65536 -2,65534 'outside the file'
    refuses_edit 2,128,128 2,-128,-128 'does not fit'
    # 2^63 + 2^15 elements: in 64 bits the byte count would wrap to the right 65536.
    refuses_edit 2,128,128 281474976710657,256,128 'does not fit'
    refuses_edit 2,128,128 4,64,128 moe_experts_create
}

"test_$1"
