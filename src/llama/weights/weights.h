/* Where a weight's numbers are.
 *
 * llama.cpp offers each weight to the CPU_REPACK buffer, unless the user has turned repacking off
 * or another device may want it. We accept those that we can pack, and pack them into memory of our
 * own as they load. ggml's memory for them is never touched, and so never becomes resident. */
#ifndef MOE_LLAMA_WEIGHTS_WEIGHTS_H
#define MOE_LLAMA_WEIGHTS_WEIGHTS_H

#include "llama/host/names.h"

/* Equal bytes mean an equal moe_weight. */
typedef struct matrices {
    const void *data;
    int64_t packed_bytes; /* 0: in place */
    int64_t experts, outputs, row_elements;
    tensor_type type;
} matrices;

moe_weight weight_of(const matrices *m);

/* Whether the tensor is, or is a view of, a weight that is ours to pack. It holds before loading.
 */
bool is_claimed(host *h, const gg_tensor *t);

/* The same once it is loaded: false if ggml repacked it before we could. */
static inline bool is_ours(host *h, const gg_tensor *t) {
    return is_claimed(h, t) && !root_of(t)->extra;
}

/* Whether the tensor belongs to a model, and not to a graph or a cache. */
bool is_weight(host *h, const gg_tensor *t);

/* Whether it is a weight in memory that we can read. */
bool is_on_host(host *h, const gg_tensor *t);
bool is_for_amx(const host *h, const gg_tensor *t);

/* False if the library cannot read the weight. A view must have been through restore_weight. */
bool find_weight(host *h, const gg_tensor *t, matrices *found);

/* What find_weight gives is valid between these two. */
void hold_weights(void);
void release_weights(void);

/* Takes a claimed tensor, and leaves it ours. The next two take tensors that are. */
void store_weight(host *h, gg_tensor *t, const void *bytes, size_t offset, size_t size);
void fetch_weight(host *h, const gg_tensor *t, void *bytes, size_t offset, size_t size);
/* Puts the file's bytes where ggml expects them, for good, and frees the packed copy. */
void restore_weight(host *h, gg_tensor *t);

void forget_weights(const gg_buffer *buffer);

#endif
