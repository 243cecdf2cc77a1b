/* Q3_K: 256 third bits, 256 codes of two, a 6-bit scale for each 16, and an f16 factor. */
#define PACKING MOE_PACKING(LINEAR3_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 110
#include "kernels/simd/gguf/kernels.h"

/* The head has the scales plus 32, a byte for each. */
MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu first[4], last[4];
    load_words(from, BLOCK_BYTES - 18, first);
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3] >> 16);
    UNROLL
    for (int i = 0; i < 4; i++)
        head->words[i] =
            (first[1 + i % 2] >> i / 2 * 4 & LOW_NIBBLES) | (first[3] >> 2 * i & 0x03030303) << 4;
}

/* 32 bytes hold four units, two bits at a time. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu tops[8], words[8], quads[4];
    load_many_words(from, 0, 32, tops);
    UNROLL
    for (int group = 0; group < 16; group++) {
        const int unit = group / 2, first = group % 2 * 4;
        if (unit % 4 == 0)
            load_words(from, 32 + 8 * unit + 4 * first, words + first);
        UNROLL
        for (int i = 0; i < 4; i++)
            quads[i] = (words[first + i] >> unit % 4 * 2 & 0x03030303) |
                       bits_from(tops[first + i], unit, 1, 2);
        emit_group(
            rows, to, (size_t)unit, 4 * first, quads,
            multiplied_terms(FORMAT, head->scale, field_at(head->words, 8, group) - 32, (vf){0}));
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q3_K);
}
