/* The data of each op's benchmark, and the call that is timed. */
#ifndef BENCH_OPS_WORKLOADS_H
#define BENCH_OPS_WORKLOADS_H

#include "common/helpers.h"

#define MOST_OPERANDS 8

/* Row-major tensors: the inputs, then from `first_output` on those that the op writes. */
typedef struct operands {
    moe_tensor tensors[MOST_OPERANDS];
    int first_output, count;
} operands;

/* What bounds an op's speed. */
typedef enum op_limit {
    LIMIT_NONE,
    LIMIT_COPY, /* a plain copy of as many bytes as the first output has */
    LIMIT_READ, /* reading the first input from memory */
} op_limit;

typedef struct op_workload {
    const char *name; /* also that of the function in pytorch_ops.py */
    int64_t tokens;   /* at scale 1 */
    operands (*create)(int64_t tokens);
    /* A second call leaves the same result. */
    moe_status (*call)(moe_context *ctx, const moe_tensor *tensors);
    double tolerance; /* the relative error of an output's row; 0: exact */
    op_limit limit;
    bool on_request; /* slow, so it runs only if --only is its whole name */
} op_workload;

/* Ends with a workload that has no name. */
extern const op_workload op_workloads[];

int64_t element_count(const moe_tensor *tensor);
size_t byte_count(const moe_tensor *tensor);

#endif
