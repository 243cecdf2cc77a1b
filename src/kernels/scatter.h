/* The kernels of masked_scatter. They meet in a mask of bits: element i is bit i % 64 of word
 * i / 64. Being a private copy, it cannot change between being counted and being used. */
#ifndef MOE_KERNELS_SCATTER_H
#define MOE_KERNELS_SCATTER_H

#include "core/dtype.h"

#define MOE_MASK_WORD 64

/* out[i] is the next of `values` where bit i is set, and x[i] elsewhere; out may be x. All three
 * arrays have n elements, so that a vector can be loaded from `values` however few are used. */
typedef void (*moe_expand_fn)(void *out, const void *x, const void *values, const uint64_t *bits,
                              int64_t n);

typedef struct moe_scatter_kernels {
    /* Sets the bit of each byte that is not 0, clears the rest, and returns how many it set. */
    int64_t (*pack)(uint64_t *bits, const uint8_t *mask, int64_t n);

    /* By the size of an element: 1, 2, 4 or 8. */
    moe_expand_fn expand[sizeof(uint64_t) + 1];
} moe_scatter_kernels;

#endif
