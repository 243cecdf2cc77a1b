/* Quantizes a layer of floats to WINT2, and prints its progress, size and error. */
#ifndef EXAMPLES_QUANTIZE_H
#define EXAMPLES_QUANTIZE_H

#include "checkpoint/model.h"

/* A bank for each expert. The biases are still the layer's. */
moe_expert_bank *quantize_layer(moe_context *ctx, const model_layer *layer);
void free_quantized(moe_expert_bank *banks, int32_t count);

#endif
