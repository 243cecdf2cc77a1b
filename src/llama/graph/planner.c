#include "llama/graph/planner.h"

#include <string.h>

step *replace(plan *p, int index, step_fn *run) {
    const gg_tensor *result = p->nodes[index];
    step *s = &p->steps[p->step_count++];
    *s = (step){.node = p->host->custom, .resources = &p->resources, .result = result, .run = run};
    memcpy(s->node.ne, result->ne, sizeof result->ne); /* ggml skips an empty node */
    s->node.flags = result->flags;
    p->nodes[index] = &s->node;
    return s;
}

static int count_reads(const gg_tensor *node, const gg_tensor *const *tensors, int count) {
    int reads = 0;
    for (int i = 0; i < GG_SOURCES; i++)
        for (int t = 0; node->src[i] && t < count; t++)
            reads += node->src[i] == tensors[t];
    return reads;
}

int find_consumers(const plan *p, int index, int *consumers, int room) {
    enum {
        MOST_VIEWS = 12
    };
    const gg_tensor *views[MOST_VIEWS] = {p->originals[index]};
    int view_count = 1, found = 0, left = reads_of(p->graph, views[0]);
    for (int i = index + 1; left > 0 && i < p->node_count && i < index + REACH; i++) {
        const gg_tensor *node = p->originals[i];
        const int reads = count_reads(node, views, view_count);
        left -= reads;
        if (reads == 0)
            continue;
        if (is_idle(p->host, node)) {
            const int more = reads_of(p->graph, node);
            if (more < 0 || view_count == MOST_VIEWS)
                return -1;
            views[view_count++] = node;
            left += more;
        } else if (!is_empty(node)) {
            if (found == room || p->nodes[i] != node)
                return -1;
            consumers[found++] = i;
        }
    }
    return left == 0 ? found : -1;
}

bool overlap(const host *h, const gg_tensor *a, const gg_tensor *b) {
    if (!b || is_empty(a) || is_empty(b))
        return false;
    const uintptr_t x = (uintptr_t)a->data, y = (uintptr_t)b->data;
    return x < y ? y - x < h->gg.nbytes(a) : x - y < h->gg.nbytes(b);
}

static bool is_used(const plan *p, const gg_tensor *t, int first, int end, int sources) {
    for (int n = first; n < end; n++) {
        const gg_tensor *node = p->originals[n];
        if (is_idle(p->host, node) || is_empty(node))
            continue;
        bool used = overlap(p->host, t, node);
        for (int i = 0; !used && i < sources; i++)
            used = overlap(p->host, t, node->src[i]);
        if (used)
            return true;
    }
    return false;
}

bool is_written(const plan *p, const gg_tensor *t, int first, int end) {
    return is_used(p, t, first, end, 0);
}

bool is_touched(const plan *p, const gg_tensor *t, int first, int end) {
    return is_used(p, t, first, end, GG_SOURCES);
}

static moe_status run_copy(const step *s) {
    const int64_t count = count_of(s->result);
    const moe_convert_args args = {MOE_TENSOR(place_of(s->resources, &s->copied), count),
                                   MOE_TENSOR((float *)s->result->data, count)};
    return moe_convert(s->resources->ctx, &args);
}

early_result take_early(plan *p, int index, int last, bool waits) {
    early_result r = {p->originals[last], waits, 0};
    if (!waits) {
        skip(p, last);
        return r;
    }
    r.offset = index > p->waiting_until ? 0 : p->waiting_bytes;
    p->waiting_bytes = r.offset + (p->host->gg.nbytes(r.node) + 63) / 64 * 64;
    if (p->most_waiting_bytes < p->waiting_bytes)
        p->most_waiting_bytes = p->waiting_bytes;
    if (p->waiting_until < last)
        p->waiting_until = last;
    replace(p, last, run_copy)->copied = r;
    return r;
}
