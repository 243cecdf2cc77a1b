/* GGUF's Q8_0: an f16 scale, then 32 signed bytes. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_biased(way, block + 2, 128, &pieces->codes[32 * index], 32);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q8_0_format = {
    .name = "Q8_0",
    .ggml_type = 8,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 34,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q8_0},
    .packing = MOE_PACKING_LINEAR8,
    .map = map,
};
