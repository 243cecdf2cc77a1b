/* What the take_*.c files work on. Each finds one kind of work among a graph's nodes, and puts a
 * step in its place. */
#ifndef MOE_LLAMA_GRAPH_PLANNER_H
#define MOE_LLAMA_GRAPH_PLANNER_H

#include "llama/graph/plan.h"
#include "llama/graph/step.h"
#include "llama/weights/table.h"

/* How many nodes apart those of one step may lie. */
enum {
    REACH = 96
};

/* Each graph that is running has one. Idle ones keep their memory for the next. */
typedef struct plan {
    entry entry;
    resources resources;
    int capacity;
    gg_tensor **originals;
    step *steps;

    host *host;
    tally *tally;
    const gg_graph *graph;
    gg_tensor **nodes;
    int node_count, step_count;
    /* The early results that wait: the last node to fetch one, their bytes, and the most ever. */
    int waiting_until;
    size_t waiting_bytes, most_waiting_bytes;
} plan;

/* These take the node at that index, if it is of their kind. Layers go first, from the last node
 * back, and then the others from the first node on. */
void take_layer(plan *p, int last);
void take_product(plan *p, int index);
void take_attention(plan *p, int index);
void take_conv(plan *p, int index);
void take_delta_rule(plan *p, int index);
void take_sort(plan *p, int index);

step *replace(plan *p, int index, step_fn *run);

static inline void skip(plan *p, int index) {
    p->nodes[index] = &p->host->none;
}

/* Lists the nodes that compute with a node's result, also through views, and returns how many. -1
 * unless all are within reach and not yet taken, and there is room for them. */
int find_consumers(const plan *p, int index, int *consumers, int room);

/* Whether the two share any memory. `b` may be NULL. */
bool overlap(const host *h, const gg_tensor *a, const gg_tensor *b);

/* Whether one of ggml's nodes from `first` up to `end` writes to t's memory; or also reads it. */
bool is_written(const plan *p, const gg_tensor *t, int first, int end);
bool is_touched(const plan *p, const gg_tensor *t, int first, int end);

/* For a contiguous F32 result that the step at `index` works out. The node at `last` is skipped,
 * or becomes the copy. */
early_result take_early(plan *p, int index, int last, bool waits);

#endif
