/* GGUF's TQ2_0: codes as in Q2_K, each the weight plus 1, then an f16 scale. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    for (int64_t half = 0; half < 2; half++)
        moe_map_planes(way, block + 32 * half, 2, &pieces->codes[128 * half], 0, 32);
    moe_map_bytes(way, block + 64, pieces->factors[MOE_SCALE], 2);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_tq2_0_format = {
    .name = "TQ2_0",
    .ggml_type = 35,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 66,
    .layouts = {[MOE_U8] = MOE_LAYOUT_TQ2_0},
    .packing = MOE_PACKING_TERNARY,
    .map = map,
};
