/* Beside a GPU, the scheduler would give it every node after a layer's last product, and leave us
 * half a layer. So while a graph is cut up, other devices refuse the nodes of a layer whose
 * products run on the CPU. Where those go is still the scheduler's choice, so large batches are
 * offloaded. */
#ifndef MOE_LLAMA_GRAPH_PLACEMENT_H
#define MOE_LLAMA_GRAPH_PLACEMENT_H

#include "llama/host/host.h"

void begin_placement(host *h, gg_scheduler *scheduler, const gg_graph *graph);
bool stays_on_cpu(const host *h, const gg_tensor *node);
void end_placement(void);

#endif
