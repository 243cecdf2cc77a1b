#ifndef MOE_OPS_CHOLESKY_H
#define MOE_OPS_CHOLESKY_H

#include "core/context.h"

typedef struct moe_square {
    double *values;
    int64_t n, stride;
} moe_square;

static inline double *moe_row_of(moe_square a, int64_t row) {
    return a.values + row * a.stride;
}

/* Replaces the lower triangle by L, where A = L L^T, with the same bits on any number of threads.
 * n is a multiple of 32. Gives up at a pivot that is not above `least`. */
bool moe_cholesky(const moe_context *ctx, moe_square a, double least);

#endif
