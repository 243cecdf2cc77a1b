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
    vu words[8], quads[4];
    UNROLL
    for (int group = 0; group < 16; group++) {
        const int first = group % 2 * 4;
        if (group % 8 < 2)
            load_words(from, 16 + 4 * (group - group % 2 + first), words + first);
        UNROLL
        for (int i = 0; i < 4; i++)
            quads[i] = words[first + i] >> group % 8 / 2 * 2 & 0x03030303;
        vf offset = (vf)head->words[4] * vf_from_int(field_at(head->words, 4, 2 * group + 1));
        emit_group(
            rows, to, (size_t)group / 2, 4 * first, quads,
            multiplied_terms(FORMAT, head->scale, field_at(head->words, 4, 2 * group), offset));
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q2_K);
}
