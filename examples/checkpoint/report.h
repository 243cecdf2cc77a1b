/* Runs a layer, and prints its size, error and speed. */
#ifndef EXAMPLES_REPORT_H
#define EXAMPLES_REPORT_H

#include "checkpoint/model.h"

/* Ten times the bound of MOE_PRECISION_EXACT, which is for many tokens and well-scaled weights. */
#define KERNEL_TOLERANCE 1e-4

/* Returns whether the kernel error is within the tolerance. */
bool report_layer(const model_layer *layer, const char *top_k_source);

#endif
