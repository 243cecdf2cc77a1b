/* The line that tells what we took of a model: when it first runs, and again if a batch differs. */
#ifndef MOE_LLAMA_GRAPH_REPORT_H
#define MOE_LLAMA_GRAPH_REPORT_H

#include "llama/weights/weights.h"

/* A layer may have several paths, as with llama.cpp's MoE cache, so it is known by the number in
 * its weights' names; or, without one, by its ids. */
typedef struct layer_count {
    int count;
    uint64_t numbers[16];
    const gg_tensor *latest_ids;
} layer_count;

/* Of the CPU's parts of one graph. */
typedef struct tally {
    const gg_buffer *model; /* that of the first weight which is read */
    layer_count fused;
    layer_count seen;  /* on the CPU, and not fused */
    layer_count apart; /* of those, the ones whose projections we ran */
    int matrices, amx_matrices, attention, weights, packed_weights;
    bool embeds;
    char why_apart[64], why_left[64];
    const char *backend;
} tally;

/* Takes a MUL_MAT_ID. */
void count_layer(layer_count *layers, const gg_tensor *product);
void count_weight(tally *t, const matrices *weight);

/* Where we see no scheduler, such a part speaks for its graph. */
static inline bool is_main_part(const tally *t) {
    return t->embeds || t->fused.count + t->seen.count > 0;
}

/* `graph` is the whole, or any part. Says nothing that it has already said of this model. */
void report(host *h, const gg_graph *graph, const tally *t);

void forget_report(const gg_buffer *buffer);

#endif
