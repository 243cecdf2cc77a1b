/* To choose each weight's buffer, llama.cpp asks about its op, with the weight in an empty one. */
#ifndef MOE_LLAMA_WEIGHTS_LOADING_H
#define MOE_LLAMA_WEIGHTS_LOADING_H

#include "llama/host/host.h"

/* These two take a claimed weight. `caller` is an address in the library that asks. */
bool is_buffer_probe(const host *h, const gg_tensor *weight);
bool wants_to_pack(host *h, gg_device *cpu, const gg_tensor *node, void *caller);

/* This thread's next offer is the first of another model. */
void end_loading(void);

#endif
