/* The line that tells what we took of a model, when it first runs. */
#ifndef MOE_LLAMA_GRAPH_REPORT_H
#define MOE_LLAMA_GRAPH_REPORT_H

#include "llama/weights/weights.h"

/* Layers are told apart by their ids. */
typedef struct layer_count {
    int count;
    const gg_tensor *latest_ids;
} layer_count;

typedef struct tally {
    layer_count seen;  /* on the CPU, and not fused */
    layer_count apart; /* of those, the ones whose projections we ran */
    int fused, matrices, attention, weights, packed_weights;
    char why_apart[64], why_left[64];
    const char *backend;
} tally;

void count_layer(layer_count *layers, const gg_tensor *ids);
void count_weight(tally *t, const matrices *weight);

/* Says nothing if it has already spoken of this graph's model. */
void report(host *h, gg_graph *graph, const tally *t);

void forget_report(const gg_buffer *buffer);

#endif
