/* GGUF's Q4_0: an f16 scale, then 16 bytes. Byte i holds inputs i and i + 16, each plus 8. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_nibbles(way, block + 2, &pieces->codes[32 * index], 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q4_0_format = {
    .name = "Q4_0",
    .ggml_type = 2,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 18,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q4_0},
    .packing = MOE_PACKING_LINEAR4,
    .map = map,
};
