/* GGUF's IQ2_S: an f16 factor; the low bytes of 32 indices; a sign for each input; two more bits of
 * each index; then a nibble for each 16 inputs. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_bytes(way, block, pieces->factors[MOE_SCALE], 2);
    moe_map_bytes(way, block + 2, pieces->lows, 32);
    moe_map_bytes(way, block + 34, pieces->signs, 32);
    moe_map_fields(way, block + 66, 2, pieces->highs, 0, 32);
    moe_map_fields(way, block + 74, 4, pieces->multipliers[MOE_SCALE], 0, 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq2_s_format = {
    .name = "IQ2_S",
    .ggml_type = 22,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 82,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ2_S},
    .packing = MOE_PACKING_IQ2_S,
    .map = map,
};
