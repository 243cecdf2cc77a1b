/* The scatter kernels of an ISA that moves elements of every size by a table. It defines pack_word
 * and step_1 to step_8 first. Steps 1 and 2 fill 16 bytes, and the others a whole vector. */
#ifndef MOE_KERNELS_SCATTER_STEPS_H
#define MOE_KERNELS_SCATTER_STEPS_H

#include "kernels/scatter_loops.h"
#include "kernels/simd/vector/names.h"

static int64_t pack(uint64_t *bits, const uint8_t *mask, int64_t n) {
    return pack_with(pack_word, bits, mask, n);
}

static void expand_1(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_1, 16, 1, out, x, values, bits, n);
}

static void expand_2(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_2, 8, 2, out, x, values, bits, n);
}

static void expand_4(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_4, (int)LANES, 4, out, x, values, bits, n);
}

static void expand_8(void *out, const void *x, const void *values, const uint64_t *bits,
                     int64_t n) {
    expand_with(step_8, (int)LANES / 2, 8, out, x, values, bits, n);
}

static void install_scatter(moe_kernels *kernels) {
    kernels->scatter.pack = pack;
    kernels->scatter.expand[1] = expand_1;
    kernels->scatter.expand[2] = expand_2;
    kernels->scatter.expand[4] = expand_4;
    kernels->scatter.expand[8] = expand_8;
}

#endif
