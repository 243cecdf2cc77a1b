/* Q2_K: a 4-bit scale and minimum for each of sixteen groups, 256 codes, and two f16 factors. */
#define PACKING MOE_PACKING(LINEAR2_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 84
#define HEAD_WORDS 5
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu last[4];
    load_words(from, BLOCK_BYTES - 16, last);
    head->scale = low_f16(last[3]);
    head->words[4] = (vu)-low_f16(last[3] >> 16);
    load_words(from, 0, head->words);
}

/* 32 bytes hold four units, two bits at a time. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu multipliers[4] = {head->words[0], head->words[1], head->words[2], head->words[3]};
    for (size_t half = 0; half < 2; half++) {
        vu words[8];
        load_words(from, 16 + 32 * (int64_t)half, words);
        load_words(from, 32 + 32 * (int64_t)half, words + 4);
        for (size_t unit = 4 * half; unit < 4 * half + 4; unit++) {
            UNROLL
            for (int group = 0; group < 2; group++) {
                vu quads[4];
                UNROLL
                for (int i = 0; i < 4; i++)
                    quads[i] = take_bits(&words[4 * group + i], 2);
                vi multiplier = take_field(&multipliers[unit / 2], 4);
                vf offset = (vf)head->words[4] * vf_from_int(take_field(&multipliers[unit / 2], 4));
                emit_group(rows, to, unit, 16 * group, quads,
                           multiplied_terms(FORMAT, head->scale, multiplier, offset));
            }
        }
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q2_K);
}
