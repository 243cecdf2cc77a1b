/* Runs a graph on ggml's CPU threads, with our steps in place of the nodes that they can take. */
#ifndef MOE_LLAMA_GRAPH_PLAN_H
#define MOE_LLAMA_GRAPH_PLAN_H

#include "llama/graph/report.h"
#include "llama/host/graphs.h"

/* Comes first. True if ggml has planned for a kernel that it will now not run. */
bool restore_what_ggml_reads(host *h, const gg_graph *part);

/* Returns the status of `compute`, which is ggml's, and leaves the graph as it was. */
int compute_part(host *h, tally *counts, gg_graph *part, int (*compute)(gg_graph *, gg_cpu_plan *),
                 gg_cpu_plan *cpu_plan);

/* Frees the scratch memory that no graph is using. */
void free_idle_plans(void);

#endif
