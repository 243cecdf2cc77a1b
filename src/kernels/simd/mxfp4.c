/* MXFP4: a power of two, and 32 four-bit floats. Doubled, those are whole numbers up to 12. */
#define FORMAT ((int8_format){.group = 32, .zero = 12, .reach = 12})
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 17
#include "kernels/simd/blocks.h"

/* 2^(exponent - 128). The two smallest are subnormal. */
MOE_INLINE vf half_scale(vu exponents) {
    return (vf)vi_max((vi)((exponents - 1) << 23),
                      (vi)((exponents + 1) << 21) & ((vi)exponents < 2));
}

MOE_INLINE void load_head(blocks from, block_head *head) {
    uint16_t halves[LANES];
    load_first_halves(from, halves);
    head->scale = half_scale((vu)vi_load_u16(halves) & 255);
    load_words(from, 1, head->words);
}

MOE_INLINE void decode_block(blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    static const uint8_t doubled[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
    vu quads[8];
    split_nibbles(head->words, quads);
    UNROLL
    for (int i = 0; i < 8; i++)
        quads[i] = vu8_look_up(doubled, quads[i]);
    emit_group(rows, to, 0, 0, quads, head->scale, head->scale);
}

void ISA_NAME(install_mxfp4)(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_MXFP4);
}
