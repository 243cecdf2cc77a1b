/* Q4_0: an f16 scale, and 32 nibbles. */
#define FORMAT ((int8_format){.group = 32, .zero = 8, .reach = 8})
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 18
#include "kernels/simd/blocks.h"

MOE_INLINE void decode_block(blocks from, int rows, sink *to) {
    vf scale = low_f16(first_word(from));
    vu quads[8];
    load_nibbles(from, 2, quads);
    emit_group(rows, to, 0, 0, quads, scale, scale);
}

void ISA_NAME(install_q4_0)(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q4_0);
}
