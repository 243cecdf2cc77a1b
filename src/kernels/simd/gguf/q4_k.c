/* Q4_K: two f16 factors, a 6-bit scale and minimum for each of eight groups, and 256 nibbles. */
#define PACKING MOE_PACKING(LINEAR4_K)
#define BLOCK_INPUTS 256
#define BLOCK_BYTES 144
#define BLOCK_FUSED_ROWS 4
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    load_words(from, 0, head->words);
    head->scale = low_f16(head->words[0]);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vf scale = head->scale, offset = -low_f16(head->words[0] >> 16);
    vu scales[2], minima[2];
    k_multipliers(head->words, scales, minima);

    /* 32 bytes hold one group in their low nibbles, and the next in their high. */
    for (size_t pair = 0; pair < 4; pair++) {
        vu words[8], quads[8];
        load_words(from, 16 + 32 * (int64_t)pair, words);
        load_words(from, 32 + 32 * (int64_t)pair, words + 4);
        UNROLL
        for (size_t high = 0; high < 2; high++) {
            UNROLL
            for (int i = 0; i < 8; i++)
                quads[i] = (high ? words[i] >> 4 : words[i]) & LOW_NIBBLES;
            emit_group(
                rows, to, 2 * pair + high, 0, quads,
                (group_terms){.scale = scale * vf_from_int(take_field(&scales[pair / 2], 8)),
                              .offset = offset * vf_from_int(take_field(&minima[pair / 2], 8))});
        }
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q4_K);
}
