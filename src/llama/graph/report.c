#include "llama/graph/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "llama/host/graphs.h"
#include "llama/host/hidden.h"
#include "llama/weights/table.h"

enum {
    MOST_LINES = 4,
    LINE_BYTES = 600
};

typedef struct outcome {
    int fused, seen, apart, matrices, attention;
} outcome;

typedef struct said_entry {
    entry entry;
    outcome outcomes[MOST_LINES];
    int count;
} said_entry;

static table said = {.lock = PTHREAD_MUTEX_INITIALIZER};

void count_layer(layer_count *layers, const gg_tensor *product) {
    const char *name = strstr(root_of(product->src[0])->name, "blk.");
    const unsigned long number = name ? strtoul(name + 4, NULL, 10) : ~0UL;
    if (number < 8 * sizeof layers->numbers) {
        layers->count += !(layers->numbers[number / 64] >> number % 64 & 1);
        layers->numbers[number / 64] |= (uint64_t)1 << number % 64;
    } else {
        layers->count += product->src[2] != layers->latest_ids;
        layers->latest_ids = product->src[2];
    }
}

/* Floats are never packed, and most models have a few. */
void count_weight(tally *t, const matrices *weight) {
    t->weights += weight->type.dtype == MOE_U8;
    t->packed_weights += weight->packed_bytes > 0;
}

/* How many lines came before this one; -1 if it is no news. */
static int enlist(const tally *t) {
    const outcome now = {t->fused.count, t->seen.count, t->apart.count, t->matrices, t->attention};
    pthread_mutex_lock(&said.lock);
    said_entry *e = (said_entry *)*table_find(&said, t->model);
    if (!e && (e = calloc(1, sizeof *e))) {
        e->entry = (entry){t->model, t->model, NULL};
        entry_push(table_bucket(&said, t->model), &e->entry);
    }
    int before = e && e->count < MOST_LINES ? e->count : -1;
    for (int i = 0; i < before; i++)
        if (memcmp(&e->outcomes[i], &now, sizeof now) == 0)
            before = -1;
    if (before >= 0)
        e->outcomes[e->count++] = now;
    pthread_mutex_unlock(&said.lock);
    return before;
}

typedef struct census {
    layer_count layers;
    int attention;
    int64_t tokens;
    bool offloaded; /* The scheduler sends experts from the host to another device. */
} census;

static census take_census(host *h, const gg_graph *graph) {
    census c = {0};
    for (size_t slot = 0; slot < graph->slots; slot++) {
        const gg_tensor *node = tensor_in(graph, slot);
        const op kind = node ? op_of(h, node) : OP_NONE;
        if (kind == OP_MUL_MAT_ID) {
            count_layer(&c.layers, node);
            c.offloaded |= !is_weight(h, node->src[0]);
        }
        const int64_t tokens = kind == OP_MUL_MAT_ID                               ? node->ne[2]
                               : kind == OP_GET_ROWS && is_weight(h, node->src[0]) ? node->ne[1]
                                                                                   : 0;
        c.tokens = tokens > c.tokens ? tokens : c.tokens;
        c.attention += kind == OP_FLASH_ATTN_EXT || kind == OP_GATED_DELTA_NET;
    }
    return c;
}

__attribute__((format(printf, 2, 3))) static void add(char *line, const char *format, ...) {
    const size_t used = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + used, LINE_BYTES - used, format, arguments);
    va_end(arguments);
}

static const char *remedy_for(const host *h, const tally *t, const census *c) {
    if (c->offloaded)
        return "llama.cpp sends large batches there, unless you add --no-op-offload";
    if (t->seen.count > 0)
        return "try the model in another type, or with --no-repack";
    if (c->layers.count > 0)
        return program_holds_ggml()
                   ? "we run only what is on the CPU"
                   : "we run only what is on this CPU: beside a GPU see --cpu-moe, "
                     "and with RPC each server's log";
    return h->experts_only ? "this model has no experts, so leave out --experts-only"
                           : "nothing that we can run is on the CPU, so leave out moeops-llama";
}

void report(host *h, const gg_graph *graph, const tally *t) {
    const int before = t->model ? enlist(t) : -1;
    if (before < 0)
        return;
    const census all = take_census(h, graph);
    const int elsewhere = all.layers.count - t->fused.count - t->seen.count;
    const bool took = t->fused.count + t->apart.count + t->matrices + t->attention > 0;
    char line[LINE_BYTES] = "";
    if (before > 0 || all.offloaded)
        add(line, "in a batch of %lld, ", (long long)all.tokens);
    add(line, "fused %d of %d MoE layers and took %d other matrices", t->fused.count,
        all.layers.count, t->matrices);
    if (all.attention > 0 && !h->experts_only)
        add(line, " and attention in %d of %d layers", t->attention, all.attention);
    if (took)
        add(line, " (%s, %s)", t->backend,
            t->packed_weights == 0           ? "in place"
            : t->packed_weights < t->weights ? "partly packed"
                                             : "packed");
    if (t->amx_matrices > 0)
        add(line, "; %d matrices are left to ggml's AMX kernels", t->amx_matrices);
    if (t->apart.count > 0)
        add(line, "; %d run one projection at a time, as %s", t->apart.count,
            *t->why_apart ? t->why_apart : "the graph comes in pieces");
    if (t->seen.count > t->apart.count)
        add(line, "; %d left to llama.cpp, as %s", t->seen.count - t->apart.count, t->why_left);
    if (elsewhere > 0)
        add(line, "; %d on another device", elsewhere);
    if (!took)
        add(line, "; %s", remedy_for(h, t, &all));
    say("%s", line);
}

static void destroy(entry *e) {
    free(e);
}

void forget_report(const gg_buffer *buffer) {
    table_forget(&said, buffer, destroy);
}
