/* GGUF's Q2_K: for each of sixteen groups of 16 a byte, with its scale low and its minimum high; 32
 * bytes of codes for each half of the block; then f16 factors for the scales and for the minima. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bits(way, block, 0, 4, pieces->multipliers[MOE_SCALE], 0, 16);
    moe_map_bits(way, block, 4, 4, pieces->multipliers[MOE_MINIMUM], 0, 16);
    for (int64_t half = 0; half < 2; half++)
        moe_map_planes(way, block + 16 + 32 * half, 2, &pieces->codes[128 * half], 0, 32);
    moe_map_bytes(way, block + 80, pieces->factors[MOE_SCALE], 2);
    moe_map_bytes(way, block + 82, pieces->factors[MOE_MINIMUM], 2);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q2_k_format = {
    .name = "Q2_K",
    .ggml_type = 10,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 84,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q2_K},
    .packing = MOE_PACKING_LINEAR2_K,
    .map = map,
};
