/* The functions of ggml's that the plug-in defines too. LD_PRELOAD puts these first. */
#include <stdlib.h>

#include "llama/graph/plan.h"
#include "llama/weights/experts.h"
#include "llama/weights/loading.h"

#define HOOK __attribute__((visibility("default")))
#define CALLERS_HOST() host_of(__builtin_return_address(0))

static _Thread_local pass *scheduled;

static void end_pass(host *h, pass *p) {
    if (is_served(h))
        report(h, p->whole, &p->tally);
    free_readers(&p->readers);
}

HOOK int ggml_backend_sched_graph_compute_async(gg_scheduler *scheduler, gg_graph *graph) {
    host *h = CALLERS_HOST();
    pass p = {.whole = graph}, *outer = scheduled;
    scheduled = &p;
    int status = h->gg.backend_sched_graph_compute_async(scheduler, graph);
    scheduled = outer;
    end_pass(h, &p);
    return status;
}

HOOK int ggml_backend_graph_compute_async(gg_backend *backend, gg_graph *graph) {
    host *h = CALLERS_HOST();
    note_reached(REACHED_COMPUTE);
    if (!serves_backend(h, backend))
        return h->gg.backend_graph_compute_async(backend, graph);
    if (scheduled)
        return compute_part(h, scheduled, backend, graph);
    pass p = {.whole = graph};
    int status = compute_part(h, &p, backend, graph);
    end_pass(h, &p);
    return status;
}

HOOK bool ggml_backend_dev_supports_op(gg_device *device, const gg_tensor *node) {
    host *h = CALLERS_HOST();
    note_reached(REACHED_SUPPORTS);
    if (!serves(h, device))
        return h->gg.backend_dev_supports_op(device, node);
    /* A weight of ours can do whatever an ordinary one can, since it can become one again. */
    gg_tensor asked = *node, sources[GG_SOURCES];
    for (int i = 0; i < GG_SOURCES; i++) {
        if (!node->src[i] || !is_claimed(h, node->src[i]))
            continue;
        if (is_buffer_probe(h, node->src[i]))
            return i == 0 && wants_to_pack(h, device, node, __builtin_return_address(0));
        sources[i] = *node->src[i];
        sources[i].buffer = NULL;
        asked.src[i] = &sources[i];
    }
    return h->gg.backend_dev_supports_op(device, &asked);
}

/* What is out of bounds goes on to ggml, which refuses it. */
static bool is_ours_to_copy(host *h, const gg_tensor *t, size_t offset, size_t size) {
    return is_served(h) && t && size > 0 && t->data && is_claimed(h, t) &&
           offset <= h->gg.nbytes(t) && size <= h->gg.nbytes(t) - offset;
}

HOOK void ggml_backend_tensor_set(gg_tensor *t, const void *bytes, size_t offset, size_t size) {
    host *h = CALLERS_HOST();
    end_loading();
    if (is_ours_to_copy(h, t, offset, size))
        store_weight(h, t, bytes, offset, size);
    else
        h->gg.backend_tensor_set(t, bytes, offset, size);
}

HOOK void ggml_backend_tensor_get(const gg_tensor *t, void *bytes, size_t offset, size_t size) {
    host *h = CALLERS_HOST();
    if (is_ours_to_copy(h, t, offset, size) && is_ours(h, t))
        fetch_weight(h, t, bytes, offset, size);
    else
        h->gg.backend_tensor_get(t, bytes, offset, size);
}

HOOK void ggml_backend_buffer_free(gg_buffer *buffer) {
    host *h = CALLERS_HOST();
    if (is_served(h) && buffer) {
        forget_experts(buffer);
        forget_weights(buffer);
        forget_report(buffer);
        /* Also after a dry run of loading, as when llama.cpp fits a model to its devices. */
        if (h->gg.backend_buffer_get_usage(buffer) == GG_USAGE_WEIGHTS) {
            end_loading();
            free_idle_plans();
        }
    }
    h->gg.backend_buffer_free(buffer);
}
