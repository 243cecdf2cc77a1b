/* GGUF's Q2_0: an f16 scale, then two bits for each input in order, which are the weight plus 1. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_fields(way, block + 2, 2, &pieces->codes[64 * index], 0, 64);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q2_0_format = {
    .name = "Q2_0",
    .ggml_type = 42,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 64,
    .block_length = 18,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q2_0},
    .packing = MOE_PACKING_LINEAR2,
    .map = map,
};
