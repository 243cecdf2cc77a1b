/* IQ4_XS: an f16 factor, a 6-bit scale for each of eight groups, and 256 indices into a table. */
#define PACKING MOE_PACKING(NONLINEAR4_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 136
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    /* Each multiplier has a nibble, and two more bits. */
    const vu tops = head->words[0] >> 16, nibbles = head->words[1];
    UNROLL
    for (int unit = 0; unit < 8; unit++) {
        vu words[4], quads[8];
        load_codes(from, 8 + 16 * unit, words);
        look_up_nibbles(PACKING->table, words, quads);
        vi multiplier =
            (field_at(&nibbles, 4, unit) | (vi)(shift_bits(tops, 2 * unit, 4) & 48)) - 32;
        emit_group(rows, to, (size_t)unit, 0, quads,
                   (group_terms){.scale = head->scale * vf_from_int(multiplier)});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ4_XS);
}
