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
    vu multipliers[4] = {head->words[0], head->words[1], head->words[2], head->words[3]};
    vu tops[8];
    load_words(from, 0, tops);
    load_words(from, 16, tops + 4);
    for (size_t half = 0; half < 2; half++) {
        vu words[8];
        load_words(from, 32 + 32 * (int64_t)half, words);
        load_words(from, 48 + 32 * (int64_t)half, words + 4);
        UNROLL
        for (int group = 0; group < 8; group++) {
            const int unit = group / 2, first = group % 2 * 4;
            vu quads[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                quads[i] = (words[first + i] >> 2 * unit & 0x03030303) |
                           move_bit(tops[first + i], unit, 2);
            vi multiplier = take_field(&multipliers[2 * half + (size_t)group / 4], 8) - 32;
            emit_group(rows, to, 4 * half + (size_t)unit, 4 * first, quads,
                       multiplied_terms(FORMAT, head->scale, multiplier, (vf){0}));
        }
        UNROLL
        for (int i = 0; i < 8; i++)
            tops[i] >>= 4;
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q3_K);
}
