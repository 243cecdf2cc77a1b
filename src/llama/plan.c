/* A graph is matched afresh on every call. Proving that one has not changed would read the same
 * nodes, and ggml's own planning reads them next. */
#include "plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "experts.h"
#include "step.h"
#include "table.h"

/* Each graph that is running has one. Idle ones keep their memory for the next. */
typedef struct plan {
    entry entry;
    workshop workshop;
    int capacity;
    gg_tensor **originals;
    step *steps;

    host *host;
    pass *pass;
    gg_tensor **nodes;
    int step_count;
} plan;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry *idle;

static void destroy(plan *p) {
    moe_context_destroy(p->workshop.ctx);
    free(p->workshop.spare);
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
    if (p && !p->workshop.ctx)
        moe_context_create(NULL, &p->workshop.ctx);
    if (p && p->capacity < nodes) {
        free(p->originals);
        free(p->steps);
        p->capacity = nodes;
        p->originals = malloc((size_t)nodes * sizeof(gg_tensor *));
        p->steps = malloc((size_t)nodes * sizeof *p->steps);
    }
    if (p && !(p->workshop.ctx && p->originals && p->steps)) {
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
static void restore_what_ggml_reads(host *h, const gg_tensor *node) {
    if (is_idle(h, node) || is_empty(node))
        return;
    for (int i = 0; i < GG_SOURCES; i++) {
        gg_tensor *source = node->src[i];
        if (source && is_ours(h, source) && (i > 0 || source->viewed || !match_projection(h, node)))
            restore_weight(h, source);
    }
}

static step *replace(plan *p, int index) {
    const gg_tensor *result = p->nodes[index];
    step *s = &p->steps[p->step_count++];
    *s = (step){.node = p->host->custom, .workshop = &p->workshop, .result = result};
    memcpy(s->node.ne, result->ne, sizeof result->ne); /* ggml skips an empty node */
    s->node.flags = result->flags;
    p->nodes[index] = &s->node;
    return s;
}

enum {
    INCOMPLETE = -1,
    INTERRUPTED = -2
};

/* The index of the layer's first node, if all are in this part with no other work among them. Other
 * work could overwrite the layer's inputs, which ggml thinks have been read by then. */
static int find_start(const plan *p, const layer *l, int last) {
    for (int i = last, left = l->member_count; i >= 0; i--) {
        bool member = is_member(l, p->nodes[i]);
        if (member && --left == 0)
            return i;
        if (!member && !is_idle(p->host, p->nodes[i]))
            return INTERRUPTED;
    }
    return INCOMPLETE;
}

/* Whether nothing else needs a value that the fused layer never writes. */
static bool is_self_contained(const plan *p, const layer *l) {
    const gg_functions *gg = &p->host->gg;
    readers *r = &p->pass->readers;
    gg_graph *whole = p->pass->whole;
    if (!r->slots && !count_readers(r, gg->graph_nodes(whole), gg->graph_n_nodes(whole)))
        return false;
    int reads = 0;
    for (int i = 1; i < l->member_count; i++) {
        if (l->members[i]->flags & GG_FLAG_OUTPUT)
            return false;
        reads += readers_of(r, l->members[i]);
    }
    return reads == l->inner_reads;
}

static void count_weight(plan *p, const matrices *weight) {
    p->pass->tally.weights++;
    p->pass->tally.packed_weights += weight->packed_bytes > 0;
}

/* The report gives the first reason. */
static void keep_apart(plan *p, const char *why, const char *detail) {
    tally *t = &p->pass->tally;
    if (!*t->why_apart)
        snprintf(t->why_apart, sizeof t->why_apart, "%s%s", why, detail);
}

static void take_layer(plan *p, int last) {
    layer l;
    if (!match_layer(p->host, p->nodes[last], &l)) {
        if (l.obstacle)
            keep_apart(p, "we cannot fuse their ", p->host->gg.op_desc(l.obstacle));
        return;
    }
    int first = find_start(p, &l, last);
    if (first == INTERRUPTED)
        keep_apart(p, "other work lies among their nodes", "");
    if (first < 0)
        return;
    if (!is_self_contained(p, &l)) {
        keep_apart(p, "their inner values are used", "");
        return;
    }
    const moe_experts *experts = experts_of(p->host, p->workshop.ctx, &l);
    matrices down;
    if (!experts || !find_weight(p->host, l.down.weight, &down)) {
        keep_apart(p, "we cannot read all their weights", "");
        return;
    }
    for (int i = first; i < last; i++)
        p->nodes[i] = &p->host->none;
    step *s = replace(p, last);
    s->experts = experts;
    s->inputs = l.inputs;
    p->pass->tally.fused++;
    count_weight(p, &down);
}

static void note_left(plan *p, const gg_tensor *weight) {
    char *why = p->pass->tally.why_left;
    if (type_of(p->host, weight).dtype == MOE_NONE)
        snprintf(why, sizeof p->pass->tally.why_left, "we do not read %s",
                 p->host->gg.type_name(weight->type));
    else if (!*why)
        snprintf(why, sizeof p->pass->tally.why_left,
                 "we cannot read their tensors where they lie");
}

static void take_projection(plan *p, int index) {
    host *h = p->host;
    tally *t = &p->pass->tally;
    const gg_tensor *node = p->nodes[index];
    bool routed = op_of(h, node) == OP_MUL_MAT_ID;
    if (routed)
        count_layer(&t->seen, node->src[2]);
    matrices found;
    if (!match_projection(h, node) || !find_weight(h, node->src[0], &found)) {
        if (routed)
            note_left(p, node->src[0]);
        return;
    }
    step *s = replace(p, index);
    s->matrices = found;
    s->input_dtype = type_of(h, node->src[1]).dtype;
    if (routed)
        count_layer(&t->apart, node->src[2]);
    else
        t->matrices++;
    count_weight(p, &found);
}

int compute_part(host *h, pass *current, gg_backend *cpu, gg_graph *part) {
    int count = h->gg.graph_n_nodes(part);
    plan *p = take_plan(count + 1);
    if (!p)
        return GG_ALLOC_FAILED;
    p->host = h;
    p->pass = current;
    p->nodes = h->gg.graph_nodes(part);
    p->step_count = 0;
    p->workshop.status = MOE_OK;
    current->tally.backend = moe_context_backend(p->workshop.ctx);
    for (int i = 0; i < count; i++) {
        p->originals[i] = p->nodes[i];
        restore_what_ggml_reads(h, p->nodes[i]);
    }

    hold_weights();
    for (int i = count - 1; i >= 0; i--)
        take_layer(p, i);
    for (int i = 0; i < count; i++)
        take_projection(p, i);
    int status = h->gg.backend_graph_compute_async(cpu, part); /* on the CPU, it waits */
    release_weights();

    for (int i = 0; i < count; i++)
        p->nodes[i] = p->originals[i];
    if (p->workshop.status)
        status = p->workshop.status == MOE_ERR_MEMORY ? GG_ALLOC_FAILED : GG_FAILED;
    put_back(p);
    return status;
}
