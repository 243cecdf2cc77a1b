/* GGUF's NVFP4: an fp8 scale for each of four groups of 16, then eight bytes for each. Byte i holds
 * inputs i and i + 8, as floats like those of MXFP4. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][4 * index], 4);
    for (int64_t group = 0; group < 4; group++)
        moe_map_nibbles(way, block + 4 + 8 * group, &pieces->codes[64 * index + 16 * group], 8);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_nvfp4_format = {
    .name = "NVFP4",
    .ggml_type = 40,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 64,
    .block_length = 36,
    .layouts = {[MOE_U8] = MOE_LAYOUT_NVFP4},
    .packing = MOE_PACKING_E2M1_BY_16,
    .map = map,
};
