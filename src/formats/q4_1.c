/* GGUF's Q4_1: an f16 scale, an f16 that is added to each weight, then nibbles as in Q4_0. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_negated_f16(way, block + 2, &pieces->factors[MOE_MINIMUM][2 * index]);
    moe_map_nibbles(way, block + 4, &pieces->codes[32 * index], 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q4_1_format = {
    .name = "Q4_1",
    .ggml_type = 3,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 20,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q4_1},
    .packing = MOE_PACKING_LINEAR4_MINIMUM,
    .map = map,
};
