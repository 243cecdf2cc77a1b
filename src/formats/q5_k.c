/* GGUF's Q5_K: the 16 bytes that begin a Q4_K block, 32 bytes of fifth bits, then 128 bytes of
 * nibbles as in Q4_K. Bit g of byte i of the fifth bits is that of input i of group g. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    moe_map_k_terms(way, block, pieces);
    for (int64_t pair = 0; pair < 4; pair++)
        moe_map_nibbles(way, block + 48 + 32 * pair, &pieces->codes[64 * pair], 32);
    moe_map_planes(way, block + 16, 1, pieces->codes, 4, 32);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_q5_k_format = {
    .name = "Q5_K",
    .ggml_type = 13,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 176,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q5_K},
    .packing = MOE_PACKING_LINEAR5_K,
    .map = map,
};
