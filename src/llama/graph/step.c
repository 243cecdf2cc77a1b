#include "llama/graph/step.h"

#include <stdlib.h>

bool make_room(spare_memory *spare, size_t bytes) {
    if (bytes > spare->bytes) {
        free(spare->data);
        spare->data = aligned_alloc(64, (bytes + 63) / 64 * 64);
        spare->bytes = spare->data ? bytes : 0;
    }
    return bytes <= spare->bytes;
}

moe_tensor view_of(host *h, const gg_tensor *t, int count, const int *axes) {
    const moe_dtype dtype = t->type == GG_I32 ? MOE_I32 : type_of(h, t).dtype;
    moe_tensor v = {t->data, dtype, count, {0}, {0}};
    for (int i = 0; i < count; i++) {
        const bool blocks = dtype == MOE_U8 && axes[i] == 0;
        v.shape[i] = blocks ? (int64_t)h->gg.row_size(t->type, t->ne[0]) : t->ne[axes[i]];
        v.strides[i] = blocks ? 1 : (int64_t)(t->nb[axes[i]] / moe_dtype_size(dtype));
    }
    return v;
}

static moe_status body(moe_context *ctx, void *user) {
    resources *w = ((const step *)user)->resources;
    for (const step *s = user; s; s = s->next) {
        const moe_status status = s->run(s);
        if (status && !w->status) {
            w->status = status;
            say("%s failed with %s. %s", s->result->name, moe_status_name(status),
                moe_last_error(ctx));
        }
    }
    return w->status;
}

void run_step(gg_tensor *node, int ith, int nth, void *unused) {
    (void)unused;
    step *s = (step *)node;
    moe_team_run(s->resources->ctx, ith, nth, body, s);
}
