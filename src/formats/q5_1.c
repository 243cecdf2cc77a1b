/* GGUF's Q5_1: an f16 scale, an f16 that is added to each weight, then codes as in Q5_0. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_negated_f16(way, block + 2, &pieces->factors[MOE_MINIMUM][2 * index]);
    moe_map_nibbles(way, block + 8, &pieces->codes[32 * index], 16);
    moe_map_fields(way, block + 4, 1, &pieces->codes[32 * index], 4, 32);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q5_1_format = {
    .name = "Q5_1",
    .ggml_type = 7,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 24,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q5_1},
    .packing = MOE_PACKING_LINEAR5_MINIMUM,
    .map = map,
};
