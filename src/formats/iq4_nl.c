/* GGUF's IQ4_NL: the bytes of Q4_0, but each nibble is an index into a table. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_nibbles(way, block + 2, &pieces->codes[32 * index], 16);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_iq4_nl_format = {
    .name = "IQ4_NL",
    .ggml_type = 20,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 18,
    .layouts = {[MOE_U8] = MOE_LAYOUT_IQ4_NL},
    .packing = MOE_PACKING_NONLINEAR4,
    .map = map,
};
