/* Tensors in test_memory. They start poisoned: floats as NaN, integers as bytes of 0xA5. */
#ifndef MOE_TESTS_TENSORS_H
#define MOE_TESTS_TENSORS_H

#include "core/check.h"

/* Row-major. */
moe_tensor new_tensor(moe_dtype dtype, int ndim, const int64_t *shape);
#define TENSOR(dtype, ...) new_tensor(dtype, MOE_SHAPE(__VA_ARGS__))

/* Row-major, or with padded rows, or with its axes in any order and gaps between its elements. */
moe_tensor new_strided_tensor(moe_dtype dtype, int ndim, const int64_t *shape);
#define STRIDED(dtype, ...) new_strided_tensor(dtype, MOE_SHAPE(__VA_ARGS__))

/* From the first element to the end of the last. */
size_t span_bytes(moe_tensor t);

/* A copy of the span, gaps included. */
moe_tensor copy_of(moe_tensor t);

/* A view of `count` entries of the first axis. */
moe_tensor slice(moe_tensor t, int64_t first, int64_t count);

/* By logical position, for the real dtypes, U8, I32 and I64. */
double get(const moe_tensor *t, int64_t position);
void set(const moe_tensor *t, int64_t position, double value);

/* The count and the array of a list of numbers. */
#define VALUES(...) MOE_COUNT_OF(((const double[]){__VA_ARGS__})), ((const double[]){__VA_ARGS__})

/* These fill t and return it. A list of values is repeated as often as it fits. */
moe_tensor filled(moe_tensor t, int count, const double *values);
moe_tensor gaussian(moe_tensor t, double deviation);
moe_tensor uniform(moe_tensor t, double least, double most);
moe_tensor integers(moe_tensor t, int64_t least, int64_t most);
moe_tensor random_bytes(moe_tensor t);

/* I8 vectors. The second fills one with 1 and -1. */
moe_tensor signs_of(int count, const double *values);
moe_tensor random_signs(moe_tensor t);

/* Ids below `experts`: evenly spread or nearly all the same, and sometimes with dropped ones. */
moe_tensor random_ids(moe_tensor t, int64_t experts);

#endif
