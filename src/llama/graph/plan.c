/* A graph is matched afresh on every call. Proving that one has not changed would read the same
 * nodes, which ggml's own planning has just read. */
#include <stdlib.h>

#include "llama/graph/planner.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *idle;

static void destroy(plan *p) {
    moe_context_destroy(p->resources.ctx);
    free(p->resources.spare.data);
    free(p->resources.waiting.data);
    free(p->resources.saved.data);
    free(p->originals);
    free(p->steps);
    free(p);
}

void free_idle_plans(void) {
    pthread_mutex_lock(&lock);
    while (idle)
        destroy((plan *)entry_pop(&idle));
    pthread_mutex_unlock(&lock);
}

static plan *take_plan(int nodes) {
    pthread_mutex_lock(&lock);
    plan *p = idle ? (plan *)entry_pop(&idle) : calloc(1, sizeof *p);
    pthread_mutex_unlock(&lock);
    if (p && !p->resources.ctx)
        moe_context_create(NULL, &p->resources.ctx);
    if (p && p->capacity < nodes) {
        free(p->originals);
        free(p->steps);
        p->capacity = nodes;
        p->originals = malloc((size_t)nodes * sizeof(gg_tensor *));
        p->steps = malloc((size_t)nodes * sizeof *p->steps);
    }
    if (p && !(p->resources.ctx && p->originals && p->steps)) {
        destroy(p);
        return NULL;
    }
    return p;
}

static void put_back(plan *p) {
    pthread_mutex_lock(&lock);
    entry_push(&idle, &p->entry);
    pthread_mutex_unlock(&lock);
}

/* Only a whole weight in one of our projections can stay packed. */
bool restore_what_ggml_reads(host *h, const gg_graph *part) {
    bool changes_plan = false;
    for (int n = 0; packs(h) && n < part->node_count; n++) {
        const gg_tensor *node = part->nodes[n];
        if (is_idle(h, node) || is_empty(node))
            continue;
        for (int i = 0; i < GG_SOURCES; i++) {
            gg_tensor *source = node->src[i];
            if (source && is_ours(h, source) &&
                (i > 0 || source->viewed || !match_projection(h, node))) {
                changes_plan |= source->extra != NULL;
                restore_weight(h, source);
            }
        }
    }
    return changes_plan;
}

/* On an RPC server, rows are also taken from copies that pass for weights. */
static void note_model(host *h, tally *t, const gg_tensor *node) {
    const op kind = t->model ? OP_NONE : op_of(h, node);
    if ((kind != OP_GET_ROWS && kind != OP_MUL_MAT && kind != OP_MUL_MAT_ID) ||
        !is_weight(h, node->src[0]))
        return;
    gg_buffer *buffer = root_of(node->src[0])->buffer;
    t->embeds = kind == OP_GET_ROWS && h->gg.backend_buffer_get_usage(buffer) == GG_USAGE_WEIGHTS;
    if (t->embeds || kind != OP_GET_ROWS)
        t->model = buffer;
}

static void take_node(plan *p, int index) {
    static void (*const takers[OP_END])(plan *, int) = {[OP_ARGSORT] = take_sort,
                                                        [OP_CONCAT] = take_conv,
                                                        [OP_FLASH_ATTN_EXT] = take_attention,
                                                        [OP_GATED_DELTA_NET] = take_delta_rule};
    const op kind = op_of(p->host, p->nodes[index]);
    if (kind == OP_MUL_MAT || kind == OP_MUL_MAT_ID)
        take_product(p, index);
    else if (takers[kind] && !p->host->experts_only)
        takers[kind](p, index);
}

/* ggml's threads all meet after each node, so steps with nothing between them become one. */
static void join_steps(plan *p) {
    step *last = NULL;
    for (int i = 0; i < p->node_count; i++) {
        gg_tensor *node = p->nodes[i];
        if (is_idle(p->host, node) || is_empty(node))
            continue;
        step *s = node == p->originals[i] ? NULL : (step *)node;
        if (s && last && s->node.flags == last->node.flags) {
            last->next = s;
            skip(p, i);
        }
        last = s;
    }
}

int compute_part(host *h, tally *counts, gg_graph *part, int (*compute)(gg_graph *, gg_cpu_plan *),
                 gg_cpu_plan *cpu_plan) {
    const int count = part->node_count;
    plan *p = take_plan(count + 1);
    if (!p)
        return GG_ALLOC_FAILED;
    p->host = p->resources.host = h;
    p->tally = counts;
    p->graph = part;
    p->nodes = part->nodes;
    p->node_count = count;
    p->step_count = 0;
    p->waiting_until = -1;
    p->most_waiting_bytes = 0;
    p->resources.status = MOE_OK;
    counts->backend = moe_context_backend(p->resources.ctx);
    for (int i = 0; i < count; i++) {
        p->originals[i] = p->nodes[i];
        note_model(h, counts, p->nodes[i]);
    }

    hold_weights();
    for (int i = count - 1; i >= 0; i--)
        take_layer(p, i);
    for (int i = 0; i < count; i++)
        take_node(p, i);
    join_steps(p);
    int status = make_room(&p->resources.waiting, p->most_waiting_bytes) ? compute(part, cpu_plan)
                                                                         : GG_ALLOC_FAILED;
    release_weights();

    for (int i = 0; i < count; i++)
        p->nodes[i] = p->originals[i];
    if (p->resources.status)
        status = p->resources.status == MOE_ERR_MEMORY ? GG_ALLOC_FAILED : GG_FAILED;
    put_back(p);
    return status;
}
