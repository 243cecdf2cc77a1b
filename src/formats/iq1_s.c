/* GGUF's IQ1_S: an f16 factor, and the low bytes of 32 indices. Then two bytes for each 32 inputs
 * have three more bits of each index, three of a multiplier, and a sign for the eighth that is
 * added to every value. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    moe_map_bytes(way, block + 2, pieces->lows, 32);
    for (int64_t unit = 0; unit < 8; unit++) {
        uint8_t *extras = block + 34 + 2 * unit;
        moe_map_string(way, extras, 0, 3, &pieces->highs[4 * unit], 4);
        moe_map_string(way, extras, 12, 3, &pieces->multipliers[MOE_SCALE][unit], 1);
        moe_map_string(way, extras, 15, 1, &pieces->signs[unit], 1);
    }
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq1_s_format = {
    .name = "IQ1_S",
    .ggml_type = 19,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 50,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ1_S},
    .packing = MOE_PACKING_IQ1_S,
    .map = map,
};
