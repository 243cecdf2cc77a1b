/* GGUF's IQ3_XXS: an f16 factor, 64 indices, then a word of signs and a multiplier for each 32
 * inputs. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    moe_map_bytes(way, block + 2, pieces->lows, 64);
    for (int64_t unit = 0; unit < 8; unit++)
        moe_map_xxs_word(way, block + 66 + 4 * unit, pieces, unit);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq3_xxs_format = {
    .name = "IQ3_XXS",
    .ggml_type = 18,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 98,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ3_XXS},
    .packing = MOE_PACKING_IQ3_XXS,
    .map = map,
};
