/* TQ1_0: 52 bytes of digits in base 3, and an f16 scale. */
#define PACKING MOE_PACKING(TERNARY)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 54
#define HEAD_WORDS 1
#include "kernels/simd/gguf/kernels.h"

/* The first digit of each byte, which moves on to the next. The bytes are less 128, so that they
 * can be compared, and tripling keeps them so. */
MOE_INLINE vu take_digits(vu *words) {
    const vi8 bytes = (vi8)*words;
    *words = (vu)((vu8)bytes + (vu8)bytes + (vu8)bytes);
    return (vu)(((bytes > 85 - 128) & 1) - (bytes > 170 - 128));
}

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3] >> 16);
    head->words[0] = last[2] >> 16 | last[3] << 16;
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu words[8], last = head->words[0] ^ 0x80808080, quads[8];
    const group_terms terms = {.scale = head->scale};
    UNROLL
    for (int i = 0; i < 8; i++) {
        if (i % 4 == 0)
            load_words(from, 4 * (int64_t)i, words + i);
        words[i] ^= 0x80808080;
    }
    for (size_t unit = 0; unit < 5; unit++) {
        UNROLL
        for (int i = 0; i < 8; i++)
            quads[i] = take_digits(&words[i]);
        emit_group(rows, to, unit, 0, quads, terms);
    }
    load_words(from, 32, words);
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] ^= 0x80808080;
    UNROLL
    for (size_t unit = 5; unit < 8; unit++) {
        UNROLL
        for (int i = 0; i < 8; i++)
            quads[i] = take_digits(unit == 7 && i >= 4 ? &last : &words[i % 4]);
        emit_group(rows, to, unit, 0, quads, terms);
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_TQ1_0);
}
