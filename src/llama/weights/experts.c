#include "llama/weights/experts.h"

#include <stdlib.h>
#include <string.h>

#include "llama/weights/table.h"
#include "llama/weights/weights.h"

typedef struct part {
    matrices matrices;
    const float *scale, *bias;
} part;

/* All that a moe_experts depends on, so one that is found by it is never stale. It has no padding.
 */
typedef struct recipe {
    part gate, up, down;
    activation activation;
    int32_t merged;
} recipe;

typedef struct experts_entry {
    entry entry;
    recipe recipe;
    moe_experts *experts;
} experts_entry;

static table made = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool find_part(host *h, const projection *p, part *found) {
    found->scale = p->scale ? p->scale->data : NULL;
    found->bias = p->bias ? p->bias->data : NULL;
    return !p->weight || find_weight(h, p->weight, &found->matrices);
}

static moe_weight biased_weight(const part *p) {
    if (!p->matrices.data)
        return (moe_weight){0};
    moe_weight weight = weight_of(&p->matrices);
    if (p->bias)
        weight.bias = MOE_TENSOR(p->bias, p->matrices.experts, p->matrices.outputs);
    return weight;
}

static moe_tensor scale_of(const part *p) {
    return p->scale ? MOE_TENSOR(p->scale, p->matrices.experts) : (moe_tensor){0};
}

static moe_experts *create(moe_context *ctx, const recipe *r) {
    moe_expert_bank bank = {.down = biased_weight(&r->down),
                            .gate_scale = scale_of(&r->gate),
                            .up_scale = scale_of(&r->up),
                            .down_scale = scale_of(&r->down)};
    *(r->merged ? &bank.gate_up : &bank.up) = biased_weight(&r->up);
    if (!r->merged)
        bank.gate = biased_weight(&r->gate);
    const activation *a = &r->activation;
    moe_experts_desc desc = {
        &bank, 1, a->kind, a->alpha, a->limit, a->up_offset, .limit_after = a->limit_after};
    moe_experts *experts;
    moe_experts_create(ctx, &desc, &experts);
    return experts;
}

const moe_experts *experts_of(host *h, moe_context *ctx, const layer *l) {
    recipe wanted = {.activation = l->activation, .merged = l->merged};
    if (!find_part(h, &l->gate, &wanted.gate) || !find_part(h, &l->up, &wanted.up) ||
        !find_part(h, &l->down, &wanted.down))
        return NULL;
    const gg_tensor *down = l->down.weight;
    pthread_mutex_lock(&made.lock);
    entry **bucket = table_bucket(&made, down->data);
    experts_entry *e = (experts_entry *)*bucket;
    while (e && (e->entry.buffer != root_of(down)->buffer ||
                 memcmp(&e->recipe, &wanted, sizeof wanted) != 0)) // NOLINT: floats by their bits
        e = (experts_entry *)e->entry.next;
    if (!e && (e = malloc(sizeof *e))) {
        *e = (experts_entry){
            {down->data, root_of(down)->buffer, NULL}, wanted, create(ctx, &wanted)};
        entry_push(bucket, &e->entry);
    }
    pthread_mutex_unlock(&made.lock);
    return e ? e->experts : NULL;
}

static void destroy(entry *e) {
    moe_experts_destroy(((experts_entry *)e)->experts);
    free(e);
}

void forget_experts(const gg_buffer *buffer) {
    table_forget(&made, buffer, destroy);
}
