/* GGUF's IQ2_XXS: an f16 factor, then for each 32 inputs four indices, and a word of signs and a
 * multiplier. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    for (int64_t unit = 0; unit < 8; unit++) {
        moe_map_bytes(way, block + 2 + 8 * unit, &pieces->lows[4 * unit], 4);
        moe_map_xxs_word(way, block + 6 + 8 * unit, pieces, unit);
    }
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq2_xxs_format = {
    .name = "IQ2_XXS",
    .ggml_type = 16,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 66,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ2_XXS},
    .packing = MOE_PACKING_IQ2_XXS,
    .map = map,
};
