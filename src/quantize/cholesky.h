#ifndef MOE_QUANTIZE_CHOLESKY_H
#define MOE_QUANTIZE_CHOLESKY_H

#include "core/call.h"

typedef struct moe_square {
    double *values;
    int64_t n, stride;
} moe_square;

static inline double *moe_row_of(moe_square a, int64_t row) {
    return a.values + row * a.stride;
}

/* Replaces the lower triangle by L, where A = L L^T, with the same bits on any number of threads.
 * n is a multiple of 32. Gives up at a pivot that is not above `least`, or if the call is
 * interrupted. */
bool moe_cholesky(moe_call *call, moe_square a, double least);

#endif
