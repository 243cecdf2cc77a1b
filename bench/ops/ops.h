/* Times the ops around the layer. */
#ifndef BENCH_OPS_H
#define BENCH_OPS_H

#include "common/helpers.h"

typedef struct ops_options {
    const char *only;   /* only the workloads whose name contains this */
    const char *python; /* an interpreter that has PyTorch, or NULL */
    double scale;       /* multiplies the number of tokens */
    int rounds;
} ops_options;

/* Each workload gets a new context with the backend and threads of `ctx`. */
void bench_ops(const moe_context *ctx, const ops_options *options);

#endif
