#include "llama/graph/placement.h"

#include <stdlib.h>

#include "llama/graph/match.h"
#include "llama/weights/weights.h"

typedef struct member {
    const gg_tensor *node, *products[3];
} member;

/* Sorted by node. */
static _Thread_local struct {
    gg_scheduler *scheduler;
    member *members;
    size_t count;
} placing;

static int by_node(const void *a, const void *b) {
    const uintptr_t x = (uintptr_t)((const member *)a)->node,
                    y = (uintptr_t)((const member *)b)->node;
    return (x > y) - (x < y);
}

static bool is_readable(host *h, const projection *p) {
    return !p->weight || (is_on_host(h, p->weight) && type_of(h, p->weight).dtype != MOE_NONE);
}

static bool has_gpu(const host *h, gg_scheduler *scheduler) {
    for (int i = 0; i < h->gg.backend_sched_get_n_backends(scheduler); i++)
        if (is_gpu(h, h->gg.backend_get_device(h->gg.backend_sched_get_backend(scheduler, i))))
            return true;
    return false;
}

void begin_placement(host *h, gg_scheduler *scheduler, const gg_graph *graph) {
    placing.scheduler = scheduler;
    if (!has_gpu(h, scheduler))
        return;
    placing.members = malloc((size_t)graph->node_count * sizeof(member));
    for (int i = graph->node_count - 1; placing.members && i >= 0; i--) {
        layer l;
        /* The layer's shorter sums, which come next, are not self-contained. */
        if (!match_layer(h, graph->nodes[i], &l) || !is_self_contained(graph, &l) ||
            !is_readable(h, &l.gate) || !is_readable(h, &l.up) || !is_readable(h, &l.down))
            continue;
        for (int m = 0; m < l.member_count && placing.count < (size_t)graph->node_count; m++)
            if (op_of(h, l.members[m]) != OP_MUL_MAT_ID)
                placing.members[placing.count++] =
                    (member){l.members[m], {l.gate.product, l.up.product, l.down.product}};
    }
    if (placing.members)
        qsort(placing.members, placing.count, sizeof(member), by_node);
}

bool stays_on_cpu(const host *h, const gg_tensor *node) {
    /* A node that has its memory already cannot move. */
    const member *m =
        placing.count > 0 && !node->buffer && !root_of(node)->buffer
            ? bsearch(&(member){.node = node}, placing.members, placing.count, sizeof *m, by_node)
            : NULL;
    for (int i = 0; m && i < 3; i++) {
        gg_backend *chosen =
            m->products[i]
                ? h->gg.backend_sched_get_tensor_backend(placing.scheduler, m->products[i])
                : NULL;
        if (chosen && h->gg.backend_dev_type(h->gg.backend_get_device(chosen)) != GG_DEVICE_CPU)
            return false;
    }
    return m;
}

void end_placement(void) {
    free(placing.members);
    placing.members = NULL;
    placing.count = 0;
}
