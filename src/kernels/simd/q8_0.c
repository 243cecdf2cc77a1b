/* Q8_0: an f16 scale, and 32 signed bytes. */
#define FORMAT ((int8_format){.group = 32, .zero = 128, .reach = 128})
#define BLOCK_INPUTS 32
#define BLOCK_BYTES 34
#include "kernels/simd/blocks.h"

MOE_INLINE void decode_block(blocks from, int rows, sink *to) {
    vf scale = low_f16(first_word(from));
    vu quads[8];
    load_words(from, 2, quads);
    load_words(from, 18, quads + 4);
    UNROLL
    for (int i = 0; i < 8; i++)
        quads[i] ^= 0x80808080;
    emit_group(rows, to, 0, 0, quads, scale, scale);
}

void ISA_NAME(install_q8_0)(moe_kernels *kernels) {
    install_blocks(kernels, MOE_LAYOUT_Q8_0);
}
