/* NVFP4: four fp8 scales, and 64 four-bit floats. */
#define PACKING MOE_PACKING(E2M1_BY_16)
#define BLOCK_INPUTS 64
#define BLOCK_BYTES 36
#include "kernels/simd/gguf/kernels.h"

/* The head has the scales' bytes in place of a scale. */
MOE_INLINE void load_head(column_blocks from, block_head *head) {
    vu first[4];
    load_words(from, 0, first);
    head->scale = (vf)first[0];
    load_words(from, 4, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    vu scales = (vu)head->scale,
       words[4] = {head->words[0], head->words[1], head->words[2], head->words[3]};
    UNROLL
    for (size_t unit = 0; unit < 2; unit++) {
        vu quads[8];
        if (unit > 0)
            load_words(from, 20, words);
        look_up_nibbles(PACKING->table, words, quads);
        UNROLL
        for (int i = 0; i < 4; i += 2)
            emit_group(rows, to, unit, 8 * i,
                       (vu[]){quads[i], quads[i + 1], quads[i + 4], quads[i + 5]},
                       (group_terms){.scale = vf_half_e4m3((vu)take_field(&scales, 8))});
    }
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_NVFP4);
}
