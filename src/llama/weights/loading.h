/* To choose each weight's buffer, llama.cpp asks about its op, with the weight in an empty one. */
#ifndef MOE_LLAMA_WEIGHTS_LOADING_H
#define MOE_LLAMA_WEIGHTS_LOADING_H

#include "llama/host/host.h"

/* Takes a weight in a buffer. */
bool is_buffer_probe(const host *h, const gg_tensor *weight);

/* Takes a probe of a claimed weight. */
bool wants_to_pack(host *h, gg_device *cpu, const gg_tensor *node);

/* Takes any question to a device other than the CPU. */
void note_device(const host *h, gg_device *device, const gg_tensor *node);

/* This thread's next probe is the first of another model. */
void end_loading(void);

#endif
