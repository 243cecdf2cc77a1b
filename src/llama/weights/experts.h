/* Each layer's moe_experts, made when the layer first runs and kept until its model is freed. */
#ifndef MOE_LLAMA_WEIGHTS_EXPERTS_H
#define MOE_LLAMA_WEIGHTS_EXPERTS_H

#include "llama/graph/match.h"

/* NULL if the library cannot run these weights. */
const moe_experts *experts_of(host *h, moe_context *ctx, const layer *l);

void forget_experts(const gg_buffer *buffer);

#endif
