/* Q6_K: 256 low nibbles, their top two bits, a signed byte for each 16, and an f16 factor. */
#define PACKING MOE_PACKING(LINEAR6_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 210
#define BLOCK_FUSED_ROWS 4
#include "kernels/simd/gguf/kernels.h"

/* Four bits of q from the low nibbles, and two from those bits of `tops`. */
MOE_INLINE vu join_bits(vu nibbles, vu tops, int bit) {
    return (nibbles & LOW_NIBBLES) |
           ((bit < 4 ? tops << (4 - bit) : tops >> (bit - 4)) & 0x30303030);
}

/* Half a block: 64 bytes of nibbles and 32 of top bits. Its units take the low nibbles of the first
 * 32 bytes and of the second, then the high nibbles, and the top bits two by two. A group of the
 * last four is put together beside the one that shares its bytes, which frees registers. */
MOE_INLINE void decode_half(column_blocks from, int64_t half, vf factor, const vu scales[2],
                            int rows, sink *to) {
    vu tops[2][4], quads[8][4];
    UNROLL
    for (int group = 0; group < 8; group++) {
        if (group < 2)
            load_words(from, 128 + 32 * half + 16 * (int64_t)group, tops[group]);
        if (group < 4) {
            vu nibbles[4];
            load_words(from, 64 * half + 16 * (int64_t)group, nibbles);
            UNROLL
            for (int i = 0; i < 4; i++) {
                quads[group][i] = join_bits(nibbles[i], tops[group % 2][i], group / 2 * 2);
                quads[group + 4][i] =
                    join_bits(nibbles[i] >> 4, tops[group % 2][i], group / 2 * 2 + 4);
                COMPUTE_HERE(quads[group + 4][i]);
            }
        }
        vi multiplier = (vi)(scales[group / 4] << (24 - group % 4 * 8)) >> 24;
        emit_group(rows, to, (size_t)(4 * half + group / 2), group % 2 * 16, quads[group],
                   multiplied_terms(FORMAT, factor, multiplier, (vf){0}));
    }
}

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3] >> 16);
    load_words(from, 192, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    for (int64_t half = 0; half < 2; half++)
        decode_half(from, half, head->scale, head->words + 2 * half, rows, to);
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q6_K);
}
