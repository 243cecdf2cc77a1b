/* GGUF's Q5_0: an f16 scale, the fifth bits of 32 inputs in order, then their nibbles as in Q4_0.
 * The five bits are the weight plus 16. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_nibbles(way, block + 6, &pieces->codes[32 * index], 16);
    moe_map_fields(way, block + 2, 1, &pieces->codes[32 * index], 4, 32);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q5_0_format = {
    .name = "Q5_0",
    .ggml_type = 6,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 22,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q5_0},
    .packing = MOE_PACKING_LINEAR5,
    .map = map,
};
