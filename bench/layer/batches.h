/* The layers' shapes, and random input for them. */
#ifndef BENCH_BATCHES_H
#define BENCH_BATCHES_H

#include "layer/workload.h"

const layer_shape *shape_named(const char *name);

batch new_batch(const layer_shape *shape, int32_t tokens);
void free_batch(const batch *input);

/* Gives each token top_k different experts. Skewed, half of the slots go to four hot ones. Returns
 * the number of experts touched. */
int draw_experts(const layer_shape *shape, bool skewed, const batch *input);

#endif
