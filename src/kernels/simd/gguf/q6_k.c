/* Q6_K: 256 low nibbles, their top two bits, a signed byte for each 16, and an f16 factor. */
#define PACKING MOE_PACKING(LINEAR6_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 210
#define BLOCK_FUSED_ROWS 4
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3] >> 16);
    load_words(from, 192, head->words);
}

/* Half a block has 64 bytes of nibbles and 32 of top bits. Its units take the low nibbles of the
 * first 32 bytes and of the second, then the high nibbles, and the top bits two by two. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu tops[2][4], nibbles[4][4], quads[4];
    UNROLL
    for (int g = 0; g < 16; g++) {
        const int half = g / 8, group = g % 8;
        if (group < 2)
            load_codes(from, 128 + 32 * half + 16 * group, tops[group]);
        if (group < 4)
            load_codes(from, 64 * half + 16 * group, nibbles[group]);
        UNROLL
        for (int i = 0; i < 4; i++)
            quads[i] = (nibbles[group % 4][i] >> group / 4 * 4 & LOW_NIBBLES) |
                       bits_from(tops[group % 2][i], group / 2 * 2, 2, 4);
        vi multiplier = (vi)(head->words[g / 4] << (24 - g % 4 * 8)) >> 24;
        emit_group(rows, to, (size_t)g / 2, g % 2 * 16, quads,
                   multiplied_terms(FORMAT, head->scale, multiplier, (vf){0}));
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q6_K);
}
