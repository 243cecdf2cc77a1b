/* To choose each weight's buffer, llama.cpp asks about its op, with the weight in an empty one. */
#ifndef MOEOPS_LLAMA_OFFERS_H
#define MOEOPS_LLAMA_OFFERS_H

#include "host.h"

/* These two take a claimed weight. `caller` is an address in the library that asks. */
bool is_offer(const host *h, const gg_tensor *weight);
bool accept_offer(host *h, gg_device *cpu, const gg_tensor *node, void *caller);

/* This thread's next offer is the first of another model. */
void end_offers(void);

#endif
