/* The matmul kernels, called directly, with every buffer ending at a guard page. */
#ifndef MOE_TESTS_MATMUL_H
#define MOE_TESTS_MATMUL_H

#include "runtime/util.h"
#include "support/harness.h"

typedef struct product {
    moe_weight weight; /* one expert */
    moe_tensor x;      /* F32 [rows, K] */
    moe_precision precision;
    int64_t rows_a_call; /* 0: as many as a kernel takes */
    moe_range columns;   /* empty: all */
    bool pack;
} product;

/* F32 [rows, columns]. As in the library, a weight without a kernel is decoded for the F32 one. */
moe_tensor multiply(moe_context *ctx, product p);

#endif
