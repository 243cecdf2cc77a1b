/* Random weights whose projections have about unit variance. Each lies in one block that starts at
 * its `data`. */
#ifndef BENCH_WEIGHTS_H
#define BENCH_WEIGHTS_H

#include <moeops/moeops.h>

moe_weight random_weight(moe_context *ctx, const char *format, int32_t experts, int32_t n,
                         int32_t k);
moe_weight copy_weight(const moe_weight *weight);

/* Frees the weight, and gives it back with random signs and a rotation of 32. */
moe_weight with_rotation(moe_weight weight, int32_t k);

#endif
