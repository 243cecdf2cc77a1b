/* GGUF's Q3_K: 32 bytes of third bits as in Q5_K, and 64 of low bits as in Q2_K, which together are
 * the weight plus 4; for each of sixteen groups of 16 a 6-bit scale plus 32, as eight bytes of
 * nibbles and four of top bits; then an f16 factor. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    for (int64_t half = 0; half < 2; half++)
        moe_map_planes(way, block + 32 + 32 * half, 2, &pieces->codes[128 * half], 0, 32);
    moe_map_planes(way, block, 1, pieces->codes, 2, 32);
    uint8_t scales[16] = {0};
    if (way == MOE_WRITE)
        moe_map_biased(way, scales, 32, pieces->multipliers[MOE_SCALE], 16);
    moe_map_nibbles(way, block + 96, scales, 8);
    moe_map_planes(way, block + 104, 2, scales, 4, 4);
    if (way == MOE_UNPACK)
        moe_map_biased(way, scales, 32, pieces->multipliers[MOE_SCALE], 16);
    moe_map_bytes(way, block + 108, pieces->factors[MOE_SCALE], 2);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q3_k_format = {
    .name = "Q3_K",
    .ggml_type = 11,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 110,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q3_K},
    .packing = MOE_PACKING_LINEAR3_K,
    .map = map,
};
