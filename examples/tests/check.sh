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

test_readme() {
    awk '/^```$/ && inside { exit } inside; /^```c$/ { inside = 1 }' "$root/README.md" |
        diff - "$root/examples/minimal.c"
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

# expert PREFIX GATE UP DOWN DTYPE MATRIX_BYTES BEGIN: the entries of an expert that is stored apart.
expert() {
    echo "$(entry "$1.$2" "$5" 64,128 "$7" $(($7 + $6))),\
$(entry "$1.$3" "$5" 64,128 $(($7 + $6)) $(($7 + 2 * $6))),\
$(entry "$1.$4" "$5" 128,64 $(($7 + 2 * $6)) $(($7 + 3 * $6)))"
}

# qwen LAYER EXPERT: a shard with that one expert.
qwen() {
    write-checkpoint "$1-$2" "{$(expert "$1.mlp.experts.$2" {gate,up,down}_proj BF16 16384 0)}" 49152
}

# Gate and up take 2048 + 64 + 3 * 256 bytes each, and down 2048 + 128 + 3 * 512: that is 9472
# for 24576 weights, or 3.08 bits. On Gaussian weights no 2-bit code has an error under 0.25, and
# the best scalar one has 0.34. Three such projections give about sqrt(3) times as much, where
# an output of zeros would give 1.
prints_report() {
    prints '^quantizing +2/2 experts$' '^size .* 3\.08 bits a weight$' \
        '^weight error +0\.(2[5-9]|3[0-3])' '^output error +0\.[4-6]' \
        '^int8 error +0\.0[01]' '^kernel error +[0-9.]+e-0[6-9] .* unpacked WINT2$' \
        '^speed T = 1 +[0-9.]+ ms a layer, packed' '^speed T = 64 +[0-9.]+ ms a layer, packed'
}

test_granite() {
    write-checkpoint file "$granite" $data_bytes
    exits 0 moeops-checkpoint file
    prints '^layer 0 +2 experts \(Granite names, BF16\), hidden size 128, width 64, top 2$'
    prints_report
}

test_mixtral() {
    write-checkpoint file "{$(expert 0.block_sparse_moe.experts.0 w1 w3 w2 F32 32768 0),\
$(expert 0.block_sparse_moe.experts.1 w1 w3 w2 F32 32768 98304)}" $((2 * data_bytes))
    exits 0 moeops-checkpoint --top-k 1 file
    prints '^layer 0 +2 experts \(Mixtral names, F32\), hidden size 128, width 64, top 1$'
    prints_report
}

test_qwen_shards() {
    qwen 10 0
    qwen 2 1
    qwen 2 0
    exits 0 moeops-checkpoint 10-0 2-1 2-0
    prints '^layer 2 +2 experts \(Qwen names, BF16\)'
    prints_report
    exits 0 moeops-checkpoint --layer 10 10-0 2-1 2-0
    prints '^layer 10 +1 experts'
}

# The same bytes under both kinds of name: any slip in splitting a stack changes the errors.
test_stacked_equals_apart() {
    local header=""
    for e in 0 1; do
        header+=",$(entry 0.mlp.experts.$e.gate_proj BF16 64,128 $((e * 32768)) $((e * 32768 + 16384)))"
        header+=",$(entry 0.mlp.experts.$e.up_proj BF16 64,128 $((e * 32768 + 16384)) $((e * 32768 + 32768)))"
        header+=",$(entry 0.mlp.experts.$e.down_proj BF16 128,64 $((65536 + e * 16384)) $((81920 + e * 16384)))"
    done
    write-checkpoint apart "{${header#,}}" $data_bytes
    write-checkpoint stacked "$granite" $data_bytes
    for file in apart stacked; do
        moeops-checkpoint $file | grep ' error ' >$file.errors
    done
    diff apart.errors stacked.errors
}

# refuses PATTERN ARGUMENT...
refuses() {
    exits 1 moeops-checkpoint "${@:2}"
    prints "^error: .*$1"
}

# refuses_edit OLD NEW PATTERN: the Granite file, with the first OLD in its header replaced.
refuses_edit() {
    write-checkpoint file "${granite/"$1"/"$2"}" $data_bytes
    refuses "$3" file
}

# refuses_cut FILE_BYTES PATTERN
refuses_cut() {
    write-checkpoint file "$granite" $data_bytes "$1"
    refuses "$2" file
}

test_truncated() {
    refuses_cut 0 'file: the file is empty'
    refuses_cut 5 'truncated: it has 5 bytes'
    refuses_cut 108 'truncated: its header takes [0-9]+ bytes, but 100 are there'
    refuses_cut 90000 'output_linear.weight .* past the end .* truncated'
}

test_not_a_checkpoint() {
    refuses 'absent: cannot open the file' absent
    mkdir empty
    refuses 'empty: the folder has no .safetensors file' empty
    mkfifo pipe
    refuses 'pipe: not a regular file' pipe
    refuses 'not a safetensors file' "$root/LICENSE"
    refuses_edit '"shape":' '"shape"' "the header's JSON is bad at byte"
    refuses_edit output_linear input_linear 'duplicate'
    refuses_edit "$granite" '[]' 'the header is not a JSON object'
    refuses_edit data_offsets offsets 'input_linear.weight needs a dtype, a shape and two'
}

test_missing_tensor() {
    refuses_edit output_linear other 'model.layers.0.block_sparse_moe.output_linear.weight is missing'
    refuses_edit input_linear other 'model.layers.0.block_sparse_moe.input_linear.weight is missing'
    write-checkpoint file '{}' 0
    refuses 'found no experts under model.layers.N' file
    qwen 0 1
    refuses 'experts.0.down_proj.weight is missing; if the model has shards' 0-1
    refuses 'found no experts under model.layers.7' --layer 7 0-1
}

test_bad_offsets() {
    refuses_edit 65536,98304 65538,98306 '\[65538, 98306\], past the end of the 98304 bytes'
    refuses_edit 0,65536 0,9223372036854775807 'past the end'
    refuses_edit 0,65536 -2,65534 '\[-2, 65534\], which are negative or out of order'
    refuses_edit 0,65536 65536,0 'out of order'
}

test_bad_dtype() {
    refuses_edit BF16 I16 'input_linear.weight is in I16 with no scales, but only floats, FP8'
    refuses_edit BF16 C32 'input_linear.weight has the unknown dtype "C32"'
    refuses_edit 'BF16","shape":[2,128,128' 'F4","shape":[131073' '524292 bits, which is no whole'
    refuses_edit BF16 F32 'takes 131072 bytes by its shape and dtype, but 65536 by data_offsets'
}

test_bad_shape() {
    refuses_edit 2,128,128 2,128,64 'takes 32768 bytes by its shape and dtype, but 65536'
    # 2^63 + 2^15 elements: in 64 bits the byte count would wrap to the right 65536.
    refuses_edit 2,128,128 281474976710657,256,128 'size in bytes overflows'
    refuses_edit 2,128,128 4294967296,4294967296,0 'size in bytes overflows'
    refuses_edit 2,128,128 2,-128,-128 'shape\[1\] that is negative or no integer'
    refuses_edit 2,128,128 2,128,128.5 'shape\[2\] that is negative or no integer'
    refuses_edit 2,128,128 1,1,1,1,1,1,2,128,128 'at most 8 lengths'
    refuses_edit 2,128,128 256,128 'has 2 axes, but must be \[E, N, K\]'
    refuses_edit 2,128,128 4,64,128 'input_linear.weight has data for 4 experts, but the layer has 2'
    refuses_edit 2,128,128 2,256,64 '= \[256, 64\] as BF16, but .* calls for \[128, 128\]'
    local narrow=${granite/2,128,64/2,256,32}
    write-checkpoint file "${narrow/2,128,128/2,64,256}" $data_bytes
    refuses 'width 32, but WINT2 needs positive multiples of 64' file
    write-checkpoint file "{$(entry 0.mlp.output_linear BF16 0,128,64 0 0)}" 0
    refuses 'has 0 experts' file
    write-checkpoint file "{$(entry 0.mlp.output_linear BF16 0,4294967296,4294967296 0 0)}" 0
    refuses 'size in bytes overflows' file
}

# The file's last weight becomes the BF16 infinity, 0x7F80.
test_infinite_weight() {
    write-checkpoint file "$granite" $((data_bytes - 2))
    printf '\x80\x7f' >>file
    refuses 'expert 1, down: moe_quantize: source\[127, 63\] is inf' file
}

# Zeros quantize to zeros, so there is no error, though there is also nothing to divide it by.
test_zero_weights() {
    write-checkpoint file "$granite" 0
    head -c $data_bytes /dev/zero >>file
    exits 0 moeops-checkpoint file
    prints '^weight error +0\.000' '^output error +0\.000'
}

test_bad_options() {
    write-checkpoint file "$granite" $data_bytes
    refuses 'no file is named'
    refuses 'bad option' --fast file
    refuses '--layer is "x", but must be a whole number' --layer x file
    refuses '--top-k is 3, but the layer has 2 experts' --top-k 3 file
    exits 0 moeops-checkpoint --help
    prints '^usage: '
}

# sharded FOLDER CONFIG: 6 experts in layer 0, with a shard for each and an index. The index also
# lists a shard of layer 1, which is not there.
sharded() {
    local map='"model.layers.1.mlp.experts.0.down_proj.weight":"absent.safetensors"'
    mkdir -p "$1"
    for e in {0..5}; do
        qwen 0 "$e"
        mv "0-$e" "$1/$e.safetensors"
        for projection in gate up down; do
            map+=",\"model.layers.0.mlp.experts.$e.${projection}_proj.weight\":\"$e.safetensors\""
        done
    done
    echo "{\"weight_map\":{$map}}" >"$1/model.safetensors.index.json"
    echo "$2" >"$1/config.json"
}

# runs_top_4 ARGUMENT...
runs_top_4() {
    exits 0 moeops-checkpoint "$@"
    prints '^layer 0 +6 experts .* top 4$' '^top-k +from config.json$' '^output error +0\.[4-6]'
}

top_4='{"num_experts":6,"num_experts_per_tok":4}'

test_folder() {
    sharded model "$top_4"
    echo 'not what the index lists' >model/consolidated.safetensors
    runs_top_4 model
    rm model/{consolidated.safetensors,model.safetensors.index.json}
    runs_top_4 model/
}

test_index() {
    local index=model.safetensors.index.json
    sharded . "$top_4"
    runs_top_4 $index
    echo '{}' >config.json
    refuses 'absent.safetensors: cannot open the file' --layer 1 $index
    refuses 'config.json: it has no weight_map' config.json
    sed -i 's/"5.safetensors"/"4.safetensors"/' $index
    refuses '4.safetensors: the tensor .*experts.5.gate_proj.weight is missing' $index
    sed -i 's|"4.safetensors"|"../4.safetensors"|' $index
    refuses "must be a file in the index's folder" $index
    echo '{"weight_map":' >$index
    refuses "$index: the JSON is bad on line 2" .
}

# Hugging Face's cache has links to files that are named by their hashes.
test_cache_snapshot() {
    sharded snapshots/main "$top_4"
    mkdir blobs
    for file in snapshots/main/*; do
        hash=$(sha256sum <<<"$file" | cut -c 1-64)
        mv "$file" "blobs/$hash"
        ln -s "../../blobs/$hash" "$file"
    done
    runs_top_4 snapshots/main
    runs_top_4 snapshots/main/*.safetensors
}

test_config() {
    sharded . '{"top_k":50,"time_step_limit":[0,Infinity],"text_config":{"moe_topk":[4,2]}}'
    runs_top_4 .
    echo '{"ffn_config":{"moe_top_k":4,"ffn_act_fn":{"name":"gelu"}}}' >config.json
    runs_top_4 {0..5}.safetensors
    prints "^activation +GeGLU, in place of the model's gelu"
    echo '{"model_type":"gpt_oss","experts_per_token":4,"swiglu_limit":6.5}' >config.json
    exits 0 moeops-checkpoint --top-k 3 .
    prints ' top 3$' '^activation +SwiGLU, alpha 1.702, limit 6.5, up \+ 1$'
    rm config.json
    exits 0 moeops-checkpoint .
    prints ' top 6$' '^top-k +a guess'
}

# refuses_config JSON PATTERN
refuses_config() {
    echo "$1" >config.json
    refuses "$2" .
}

test_bad_config() {
    sharded . '{}'
    refuses_config '{"num_experts":' 'config.json: the JSON is bad'
    refuses_config '[]' 'config.json: not a JSON object'
    refuses_config '{"num_experts_per_tok":7}' "config.json's top-k is 7, but the layer has 6"
    refuses_config '{"num_experts_per_tok":"4"}' 'num_experts_per_tok in config.json must be a whole'
    refuses_config '{"num_experts":1e30}' 'num_experts in config.json must be a whole'
    refuses_config '{"swiglu_limit":-1}' 'swiglu_limit in config.json must be a number from 0'
    refuses_config '{"num_experts":4}' 'has 6 experts, but config.json calls for 4'
}

test_partial_shard() {
    qwen 0 0
    qwen 0 1
    write-checkpoint router "{$(entry 0.mlp.gate BF16 4,128 0 1024)}" 1024
    refuses 'only 2 of the 4 experts that its router model.layers.0.mlp.gate.weight calls' 0-? router
    echo '{"n_routed_experts":4}' >config.json
    refuses 'only 2 of the 4 experts that config.json calls for; if the model has shards' 0-?
    write-checkpoint stacked "$granite" $data_bytes
    refuses 'only 2 of the 4 experts' stacked

    # With no gates, it would pass for a model that has none.
    write-checkpoint file "{$(expert 0.mlp.experts.0 other {up,down}_proj BF16 16384 0)}" 49152
    echo '{"hidden_act":"silu"}' >config.json
    refuses 'experts.0.gate_proj.weight is missing' file
}

test_uncovered_data() {
    refuses_edit 65536,98304 65534,98302 'output_linear.weight overlaps .*input_linear.weight'
    write-checkpoint file "${granite/65536,98304/65544,98312}" $((data_bytes + 8))
    refuses 'a hole of 8 bytes before .*output_linear.weight' file
    write-checkpoint file "$granite" $((data_bytes + 2))
    refuses '2 trailing bytes' file
}

# runs_as_granite FILE
runs_as_granite() {
    write-checkpoint plain "$granite" $data_bytes
    moeops-checkpoint plain | grep ' error ' >plain.errors
    exits 0 moeops-checkpoint "$1"
    grep ' error ' output | diff - plain.errors
}

test_spec_allows() {
    local header=${granite%\}} end=$data_bytes
    # Each with the bits of an element, which are the bytes of 8.
    for dtype in F4:4 F6_E2M3:6 F6_E3M2:6 F8_E8M0:8 F8_E4M3FNUZ:8 F8_E5M2FNUZ:8 U16:16 U32:32 U64:64 C64:64; do
        header+=",$(entry "$dtype" "${dtype%:*}" 1,1,1,1,1,1,1,1,8 $end $((end + ${dtype#*:})))"
        end=$((end + ${dtype#*:}))
    done
    header+=",$(entry empty F32 0,3 65536 65536)}"
    write-checkpoint file "${header/'"format":"pt"'/'"a\u0000":"b\u0000"'}" $end
    runs_as_granite file

    # One more space in the header leaves every tensor at an odd address.
    local length=$(($(stat -c %s plain) - 8 - data_bytes + 1))
    {
        printf '%b' "$(printf '\\x%02x' $((length % 256)) $((length / 256)) 0 0 0 0 0 0)"
        printf '%-*s' $length "$granite"
        tail -c $data_bytes plain
    } >odd
    runs_as_granite odd
}

test_bad_metadata() {
    refuses_edit '"pt"' 1 '"format" in __metadata__ is not a string'
    refuses_edit '{"format":"pt"}' '[]' '__metadata__ is not a JSON object'
    refuses_edit BF16 'BF16\u0000' 'unknown dtype'
}

# refuses_layout PATTERN CONFIG PART:DTYPE...: an expert whose `down` has those parts, all empty.
refuses_layout() {
    local header=""
    for part in "${@:3}"; do
        header+=",\"model.layers.0.mlp.experts.0.down_proj.${part%:*}\":"
        header+="{\"dtype\":\"${part#*:}\",\"shape\":[0,0],\"data_offsets\":[0,0]}"
    done
    write-checkpoint model.safetensors "{${header#,}}" 0
    refuses_config "{\"quantization_config\":{$2}}" "$1"
}

test_other_layouts() {
    local packed=(qweight:I32 qzeros:I32 scales:F16)
    refuses_layout 'in NVFP4 \(quant_method "modelopt"\)' '"quant_method":"modelopt"' \
        weight:U8 weight_scale:F8_E4M3 weight_scale_2:F32
    refuses_layout "in bitsandbytes' 4-bit layout" '' weight:U8 weight.absmax:F32
    refuses_layout 'in INT8 with F32 scales' '' weight:I8 weight_scale:F32
    refuses_layout 'in F8_E4M3FNUZ with F32 scales' '' weight:F8_E4M3FNUZ weight_scale:F32
    refuses_layout 'in a layout of 8 bits .*"gptq"' '"quant_method":"gptq","bits":8' "${packed[@]}"
    refuses_layout 'in the layout "gemv" .*"awq"' '"quant_method":"awq","version":"gemv"' "${packed[@]}"
    refuses_layout 'in a layout of 8 bits' \
        '"config_groups":{"a":{"targets":["Linear"],"weights":{"num_bits":8}}}' \
        weight_packed:I32 weight_scale:F32
    refuses_layout 'quant_method "vptq"' '"quant_method":"vptq"' indices:I32
    refuses_layout 'the scales of .*down_proj.weight are missing' '' weight:F8_E4M3
    refuses_layout 'down_proj.qzeros is missing' '' qweight:I32 scales:F16
    refuses_layout 'down_proj.qweight is empty' '' "${packed[@]}"
}

# Experts for images or for drafting tokens are no substitute for the language model's.
test_other_towers() {
    write-checkpoint draft "${granite//model.layers/mtp.layers}" $data_bytes
    write-checkpoint shared "${granite//block_sparse_moe/shared_mlp}" $data_bytes
    write-checkpoint text "${granite//model.layers.0/thinker.language_model.blocks.3}" $data_bytes
    exits 0 moeops-checkpoint draft shared text
    prints '^layer 3 +2 experts' '^tensors +thinker.language_model.blocks.3.block_sparse_moe'
}

# ungated UP DOWN SHAPE_OF_UP SHAPE_OF_DOWN [ENTRY]: two experts, whose tensors are bare parameters.
ungated() {
    local header
    header="{$(entry "$1" BF16 "$3" 0 32768),$(entry "$2" BF16 "$4" 32768 65536)${5:+,$5}}"
    write-checkpoint file "${header//.weight/}" 65536
    exits 0 moeops-checkpoint file
    prints ' 2 experts .* hidden size 128, width 64,' '^activation +ReLU\^2$' '^output error +0\.[3-7]'
}

# With no fused tensor, the shapes cannot show which are transposed.
test_ungated() {
    ungated 0.mixer.experts.{up,down}_proj 2,64,128 2,128,64
    ungated 0.mixer.experts.{gate_and_up,down}_projs 2,128,64 2,64,128
    ungated 0.feed_forward.{up,down}_proj 2,128,64 2,64,128 \
        "$(entry 0.feed_forward.gate_kernel BF16 0,2 0 0)"
}

"test_$1"
