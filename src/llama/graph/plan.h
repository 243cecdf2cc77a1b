/* Runs a graph on ggml's CPU backend, with our steps in place of the nodes that they can take. */
#ifndef MOE_LLAMA_GRAPH_PLAN_H
#define MOE_LLAMA_GRAPH_PLAN_H

#include "llama/graph/readers.h"
#include "llama/graph/report.h"

/* One run of a whole graph, which ggml's scheduler may hand over in several parts. */
typedef struct pass {
    gg_graph *whole;
    readers readers; /* counted when first needed */
    tally tally;
} pass;

/* Returns ggml's status, and leaves the graph as it was. */
int compute_part(host *h, pass *current, gg_backend *cpu, gg_graph *part);

/* Frees the scratch memory that no graph is using. */
void free_idle_plans(void);

#endif
