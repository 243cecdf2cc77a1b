/* GGUF's IQ3_S: an f16 factor; the low bytes of 64 indices, and their ninth bits; a sign for each
 * input; then a nibble for each 32. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    moe_map_bytes(way, block + 2, pieces->lows, 64);
    moe_map_fields(way, block + 66, 1, pieces->highs, 0, 64);
    moe_map_bytes(way, block + 74, pieces->signs, 32);
    moe_map_fields(way, block + 106, 4, pieces->multipliers[MOE_SCALE], 0, 8);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq3_s_format = {
    .name = "IQ3_S",
    .ggml_type = 21,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 110,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ3_S},
    .packing = MOE_PACKING_IQ3_S,
    .map = map,
};
