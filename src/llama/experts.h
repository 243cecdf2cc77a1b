/* Each layer's moe_experts, made when the layer first runs and kept until its model is freed. */
#ifndef MOEOPS_LLAMA_EXPERTS_H
#define MOEOPS_LLAMA_EXPERTS_H

#include "match.h"

/* NULL if the library cannot run these weights. */
const moe_experts *experts_of(host *h, moe_context *ctx, const layer *l);

void forget_experts(const gg_buffer *buffer);

#endif
