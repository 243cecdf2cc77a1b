/* GGUF's TQ1_0: runs of 32, 16 and 4 bytes, then an f16 scale. A byte is a fraction of 256, whose
 * first five digits in base 3, or four in the last run, are weights plus 1. No other order of so
 * few bytes decodes faster, so it stays in rows. */
#include "formats/blocks.h"

/* Every byte's first digit, then every byte's second, and so on. */
MOE_INLINE void take_digits(const uint8_t *restrict bytes, int count, int digits,
                            uint8_t *restrict codes) {
    for (int power = 1; digits > 0; digits--, power *= 3, codes += count)
        for (int i = 0; i < count; i++)
            codes[i] = (uint8_t)((uint8_t)(bytes[i] * power) * 3 >> 8);
}

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    (void)index;
    if (way != MOE_UNPACK) /* it is packed and unpacked by copying */
        return;
    take_digits(block, 32, 5, pieces->codes);
    take_digits(block + 32, 16, 5, pieces->codes + 160);
    take_digits(block + 48, 4, 4, pieces->codes + 240);
    memcpy(pieces->factors[MOE_SCALE], block + 52, 2);
}

MOE_DEFINE_MAP(map, map_block)

const moe_format_info moe_tq1_0_format = {
    .name = "TQ1_0",
    .ggml_type = 34,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 256,
    .block_length = 54,
    .layouts = {[MOE_U8] = MOE_LAYOUT_TQ1_0},
    .packing = MOE_PACKING_TERNARY,
    .map = map,
    .stays_in_rows = true,
};
