/* MXFP4: a power of two, and 32 four-bit floats. Doubled, those are whole numbers up to 12. */
#define PACKING MOE_PACKING(E2M1)
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 17
#define BLOCK_FUSED_ROWS 4
#define BYTEWISE 1
#include "kernels/simd/gguf/kernels.h"

MOE_INLINE void load_head(column_blocks from, block_head *head) {
    uint16_t halves[LANES];
    load_halves(from, halves);
    head->scale = vf_power_of_two((vu)vi_load_u16(halves) & 255);
    load_codes(from, 1, head->words);
}

MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to) {
    (void)from;
    vu quads[8];
    look_up_nibbles(PACKING->table, head->words, quads);
    emit_group(rows, to, 0, 0, quads, (group_terms){.scale = head->scale});
}

void INSTALL(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_MXFP4);
}
