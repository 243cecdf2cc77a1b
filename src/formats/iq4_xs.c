/* GGUF's IQ4_XS: an f16 factor; for each of eight groups of 32 a 6-bit scale plus 32, as two bytes
 * of top bits and four of nibbles; then each group's nibbles, as in IQ4_NL. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    uint8_t scales[8] = {0};
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    if (way == MOE_WRITE)
        moe_map_biased(way, scales, 32, pieces->multipliers[MOE_SCALE], 8);
    moe_map_fields(way, block + 4, 4, scales, 0, 8);
    moe_map_fields(way, block + 2, 2, scales, 4, 8);
    if (way == MOE_UNPACK)
        moe_map_biased(way, scales, 32, pieces->multipliers[MOE_SCALE], 8);
    for (int64_t group = 0; group < 8; group++)
        moe_map_nibbles(way, block + 8 + 16 * group, &pieces->codes[32 * group], 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq4_xs_format = {
    .name = "IQ4_XS",
    .ggml_type = 23,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 136,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ4_XS},
    .packing = MOE_PACKING_NONLINEAR4_K,
    .map = map,
};
