/* GGUF's Q1_0: an f16 scale, then a bit for each input in order: 1 for the scale, and 0 for its
 * negative. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_fields(way, block + 2, 1, &pieces->codes[128 * index], 0, 128);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q1_0_format = {
    .name = "Q1_0",
    .ggml_type = 41,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 128,
    .block_length = 18,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q1_0},
    .packing = MOE_PACKING_SIGN,
    .map = map,
};
