/* A node that stands in for some of ggml's, and runs an op of ours on ggml's own threads. */
#ifndef MOE_LLAMA_GRAPH_STEP_H
#define MOE_LLAMA_GRAPH_STEP_H

#include "llama/graph/match.h"
#include "llama/weights/weights.h"

/* It grows as it is needed, and keeps nothing when it does. */
typedef struct spare_memory {
    void *data;
    size_t bytes;
} spare_memory;

/* False for want of memory. */
bool make_room(spare_memory *spare, size_t bytes);

/* What the steps of one graph share. */
typedef struct resources {
    host *host;
    moe_context *ctx;
    spare_memory spare;   /* within one step */
    spare_memory waiting; /* for early results */
    spare_memory saved;   /* for the inputs of a layer */
    moe_layer_args saved_args;
    moe_status status; /* the first failure */
} resources;

/* A node's result, which a step may work out ahead of that node. If ggml still uses the node's
 * memory then, the result waits at `offset` for another step to copy it. */
typedef struct early_result {
    const gg_tensor *node;
    bool waits;
    size_t offset;
} early_result;

static inline float *place_of(const resources *w, const early_result *r) {
    return r->waits ? (float *)((char *)w->waiting.data + r->offset) : r->node->data;
}

typedef struct step step;
typedef moe_status step_fn(const step *s);

struct step {
    gg_tensor node; /* what ggml sees, and hands back */
    resources *resources;
    const gg_tensor *result; /* the node that it stands in for */
    step_fn *run;
    const step *next; /* one that runs straight after it, in the same node */
    union {
        struct {
            const moe_experts *experts;
            layer_inputs inputs;
            bool saved; /* An earlier step has set saved_args. */
        } layer;
        struct {
            int32_t count;
            matrices weights[MOE_MAX_PROJECTIONS];
            early_result results[MOE_MAX_PROJECTIONS];
        } products;
        struct {
            const gg_tensor *weight, *state_out;
            bool silu;
            early_result result;
        } conv;
        struct {
            const gg_tensor *state, *state_out; /* in the cache; NULL: as the node has them */
        } rule;
        int64_t top_k;
        early_result copied;
    };
};

void run_step(gg_tensor *node, int ith, int nth, void *unused);

/* `count` of the tensor's axes, listed from the outermost in. Blocks are seen as bytes. */
moe_tensor view_of(host *h, const gg_tensor *t, int count, const int *axes);
#define VIEW(h, t, ...)                                                                            \
    view_of(h, t, sizeof((const int[]){__VA_ARGS__}) / sizeof(int), (const int[]){__VA_ARGS__})

#endif
