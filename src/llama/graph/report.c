#include "llama/graph/report.h"

#include <stdio.h>
#include <stdlib.h>

#include "llama/weights/table.h"

/* A model is known by the buffer of the first weight that its graph multiplies. */
static table reported = {.lock = PTHREAD_MUTEX_INITIALIZER};

void count_layer(layer_count *layers, const gg_tensor *ids) {
    layers->count += ids != layers->latest_ids;
    layers->latest_ids = ids;
}

/* Floats are never packed, and most models have a few. */
void count_weight(tally *t, const matrices *weight) {
    t->weights += weight->type.dtype == MOE_U8;
    t->packed_weights += weight->packed_bytes > 0;
}

static const gg_buffer *model_of(host *h, gg_tensor *const *nodes, int count) {
    for (int i = 0; i < count; i++) {
        op kind = op_of(h, nodes[i]);
        if ((kind == OP_MUL_MAT || kind == OP_MUL_MAT_ID) && is_weight(h, nodes[i]->src[0]))
            return root_of(nodes[i]->src[0])->buffer;
    }
    return NULL;
}

static bool is_new(const gg_buffer *model) {
    pthread_mutex_lock(&reported.lock);
    entry *e = *table_find(&reported, model) ? NULL : malloc(sizeof *e);
    if (e) {
        *e = (entry){model, model, NULL};
        entry_push(table_bucket(&reported, model), e);
    }
    pthread_mutex_unlock(&reported.lock);
    return e;
}

void report(host *h, gg_graph *graph, const tally *t) {
    gg_tensor *const *nodes = h->gg.graph_nodes(graph);
    int count = h->gg.graph_n_nodes(graph);
    const gg_buffer *model = model_of(h, nodes, count);
    if (!model || !is_new(model))
        return;
    layer_count all = {0};
    int attention = 0;
    for (int i = 0; i < count; i++) {
        const op kind = op_of(h, nodes[i]);
        if (kind == OP_MUL_MAT_ID)
            count_layer(&all, nodes[i]->src[2]);
        attention += kind == OP_FLASH_ATTN_EXT || kind == OP_GATED_DELTA_NET;
    }

    char apart[128] = "", left[128] = "", elsewhere[64] = "", storage[64] = "", attended[64] = "";
    if (attention > 0 && !h->experts_only)
        snprintf(attended, sizeof attended, " and attention in %d of %d layers", t->attention,
                 attention);
    if (t->apart.count > 0)
        snprintf(apart, sizeof apart, "; %d run one projection at a time, as %s", t->apart.count,
                 *t->why_apart ? t->why_apart : "the graph comes in pieces");
    if (t->seen.count > t->apart.count)
        snprintf(left, sizeof left, "; %d left to llama.cpp, as %s", t->seen.count - t->apart.count,
                 t->why_left);
    if (all.count > t->fused + t->seen.count)
        snprintf(elsewhere, sizeof elsewhere, "; %d on another device",
                 all.count - t->fused - t->seen.count);
    if (t->fused + t->apart.count + t->matrices + t->attention > 0)
        snprintf(storage, sizeof storage, " (%s, %s)", t->backend,
                 t->packed_weights == 0           ? "in place"
                 : t->packed_weights < t->weights ? "partly packed"
                                                  : "packed");
    say("fused %d of %d MoE layers and took %d other matrices%s%s%s%s%s", t->fused, all.count,
        t->matrices, attended, storage, apart, left, elsewhere);
}

static void destroy(entry *e) {
    free(e);
}

void forget_report(const gg_buffer *buffer) {
    table_forget(&reported, buffer, destroy);
}
