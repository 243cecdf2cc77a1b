/* GGUF's IQ2_XS: an f16 factor; for each eight inputs an index of nine bits and seven signs; then a
 * nibble for each 16 inputs. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    for (int64_t i = 0; i < 32; i++) {
        moe_map_bytes(way, block + 2 + 2 * i, &pieces->lows[i], 1);
        moe_map_string(way, block + 3 + 2 * i, 0, 1, &pieces->highs[i], 1);
        moe_map_string(way, block + 3 + 2 * i, 1, 7, &pieces->signs[i], 1);
    }
    moe_map_fields(way, block + 66, 4, pieces->multipliers[MOE_SCALE], 0, 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq2_xs_format = {
    .name = "IQ2_XS",
    .ggml_type = 17,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 74,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ2_XS},
    .packing = MOE_PACKING_IQ2_XS,
    .map = map,
};
