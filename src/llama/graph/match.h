/* Recognises an MoE layer among ggml's nodes, by their ops and shapes and never by their names. */
#ifndef MOE_LLAMA_GRAPH_MATCH_H
#define MOE_LLAMA_GRAPH_MATCH_H

#include "llama/host/graphs.h"
#include "llama/host/names.h"

enum {
    MAX_SLOTS = 64,
    MAX_MEMBERS = 2 * MAX_SLOTS + 32
};

typedef struct projection {
    const gg_tensor *product, *weight, *scale, *bias; /* the last two are optional */
} projection;

typedef struct activation {
    moe_activation kind;
    float alpha, limit, up_offset;
    int32_t limit_after;
} activation;

/* What changes from call to call. */
typedef struct layer_inputs {
    const gg_tensor *x;       /* F32 [H, 1, T] */
    const gg_tensor *ids;     /* I32 [k, T] */
    const gg_tensor *weights; /* F32 [1, k, T] */
    int64_t slots;            /* how many of the k are summed: fewer in llama.cpp's warm-up */
    bool weigh_inputs;
} layer_inputs;

typedef struct layer {
    layer_inputs inputs;
    projection gate, up, down; /* gate has no weight under RELU2, and is `up` if they are merged */
    bool merged;
    activation activation;

    /* The nodes that it replaces, from its result on, and how often they read each other. */
    const gg_tensor *members[MAX_MEMBERS];
    int member_count, inner_reads;

    /* After a failure: the node at which a sum over slots stopped being a layer, or NULL. */
    const gg_tensor *obstacle;
} layer;

bool match_layer(host *h, const gg_tensor *result, layer *found);
bool is_member(const layer *l, const gg_tensor *t);

/* How many nodes of the whole graph read it; -1 if its value is wanted outside, or may be. */
static inline int reads_of(const gg_graph *graph, const gg_tensor *t) {
    return t->flags & GG_FLAG_OUTPUT ? -1 : readers_of(graph, t);
}

/* Whether nothing else needs a value that the fused layer never writes. */
bool is_self_contained(const gg_graph *graph, const layer *l);

/* Whether moe_project can stand in for this MUL_MAT or MUL_MAT_ID, if it can read the weight. */
bool match_projection(host *h, const gg_tensor *node);

#endif
