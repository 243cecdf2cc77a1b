/* GGUF's IQ1_M: the low bytes of 32 indices; for each a nibble, with three more bits and a sign as
 * in IQ1_S. Then two bytes for each 64 inputs have four multipliers of three bits, and a nibble of
 * the f16 factor. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->lows, 32);
    for (int64_t pair = 0; pair < 16; pair++) {
        UNROLL
        for (int i = 0; i < 2; i++) {
            moe_map_string(way, block + 32 + pair, 4 * i, 3, &pieces->highs[2 * pair + i], 1);
            moe_map_string(way, block + 32 + pair, 4 * i + 3, 1, &pieces->signs[2 * pair + i], 1);
        }
    }
    UNROLL
    for (int64_t i = 0; i < 4; i++) {
        moe_map_string(way, block + 48 + 2 * i, 0, 3, &pieces->multipliers[MOE_SCALE][4 * i], 4);
        moe_map_bits(way, block + 49 + 2 * i, 4, 4, &pieces->factors[MOE_SCALE][i / 2],
                     (int)i % 2 * 4, 1);
    }
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq1_m_format = {
    .name = "IQ1_M",
    .ggml_type = 29,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 56,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ1_M},
    .packing = MOE_PACKING_IQ1_M,
    .map = map,
};
