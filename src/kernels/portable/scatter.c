#include "kernels/portable/portable.h"
#include "kernels/scatter_loops.h"

#define LOW_BITS 0x7f7f7f7f7f7f7f7fU

static inline uint64_t pack_word(const uint8_t *mask) {
    uint64_t word = 0;
    for (int i = 0; i < MOE_MASK_WORD; i += 8) {
        uint64_t bytes;
        memcpy(&bytes, mask + i, sizeof bytes);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
        bytes = __builtin_bswap64(bytes);
#endif
        /* The sum carries any low bit of a byte to its top, and the product gathers the tops. */
        uint64_t tops = (((bytes & LOW_BITS) + LOW_BITS) | bytes) & ~LOW_BITS;
        word |= tops * 0x0002040810204081U >> 56 << i;
    }
    return word;
}

static int64_t pack(uint64_t *bits, const uint8_t *mask, int64_t n) {
    return pack_with(pack_word, bits, mask, n);
}

static void expand_1(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(NULL, 1, 1, out, x, values, bits, n);
}

static void expand_2(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(NULL, 1, 2, out, x, values, bits, n);
}

static void expand_4(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(NULL, 1, 4, out, x, values, bits, n);
}

static void expand_8(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(NULL, 1, 8, out, x, values, bits, n);
}

void moe_portable_install_scatter(moe_kernels *kernels) {
    kernels->scatter.pack = pack;
    kernels->scatter.expand[1] = expand_1;
    kernels->scatter.expand[2] = expand_2;
    kernels->scatter.expand[4] = expand_4;
    kernels->scatter.expand[8] = expand_8;
}
