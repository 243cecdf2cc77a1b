/* IQ4_NL: an f16 scale, and 32 indices into a table. */
#define PACKING MOE_PACKING(NONLINEAR4)
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 18
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    head->scale = first_f16(from);
    load_codes(from, 2, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    vu quads[8];
    look_up_nibbles(PACKING->table, head->words, quads);
    emit_group(rows, to, 0, 0, quads, (group_terms){.scale = head->scale});
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_IQ4_NL);
}
