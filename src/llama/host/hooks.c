/* The functions of ggml's that the plug-in defines too. LD_PRELOAD puts these first.
 *
 * The first two are in libggml-cpu, and are all that a program with its own copy of the rest
 * reaches, as Ollama does. The others add packing, fusion beside a GPU, and a report on all parts.
 */
#include <dlfcn.h>

#include "llama/graph/placement.h"
#include "llama/graph/plan.h"
#include "llama/weights/experts.h"
#include "llama/weights/loading.h"

#define HOOK __attribute__((visibility("default")))
#define SITE() site_of(__builtin_return_address(0), __func__)
#define ORIGINAL(site, hook) ((__typeof__(hook) *)(site).original)

/* Of the graph whose parts the scheduler is running. */
static _Thread_local tally *scheduled;

static gg_backend *new_cpu_backend(call_site site) {
    gg_backend *(*init)(void) =
        (gg_backend * (*)(void)) dlsym(site.library, "ggml_backend_cpu_init");
    return init ? init() : NULL;
}

/* ggml's plan is opaque, so another backend makes the new one. A view needs this once. */
static int plan_again(call_site site, gg_graph *graph) {
    gg_backend *cpu = new_cpu_backend(site);
    if (!cpu)
        return GG_ALLOC_FAILED;
    const int status = site.host->gg.backend_graph_compute(cpu, graph);
    site.host->gg.backend_free(cpu);
    return status;
}

HOOK int ggml_graph_compute(gg_graph *graph, gg_cpu_plan *cpu_plan) {
    const call_site site = SITE();
    note_reached(REACHED_COMPUTE);
    if (!site.original)
        return GG_FAILED;
    if (!serves(site.host))
        return ORIGINAL(site, ggml_graph_compute)(graph, cpu_plan);
    end_loading();
    if (restore_what_ggml_reads(site.host, graph))
        return plan_again(site, graph);
    tally own = {0};
    const int status = compute_part(site.host, scheduled ? scheduled : &own, graph,
                                    ORIGINAL(site, ggml_graph_compute), cpu_plan);
    if (!scheduled && (!is_part(graph) || is_main_part(&own)))
        report(site.host, graph, &own);
    return status;
}

/* Where we cannot pack weights as they load, ggml must not either, or we could not read them. */
#define REPACK_BUFFER_TYPE "_Z35ggml_backend_cpu_repack_buffer_typev"
HOOK void *repack_buffer_type(void) __asm__(REPACK_BUFFER_TYPE);
void *repack_buffer_type(void) {
    const call_site site = site_of(__builtin_return_address(0), REPACK_BUFFER_TYPE);
    host *h = site.host;
    if (serves(h) && h->reached == 0)
        try_hooks(h, new_cpu_backend(site));
    return !site.original || (is_served(h) && !packs(h)) ? NULL
                                                         : ORIGINAL(site, repack_buffer_type)();
}

HOOK int ggml_backend_sched_graph_compute_async(gg_scheduler *scheduler, gg_graph *graph) {
    const call_site site = SITE();
    tally own = {0}, *outer = scheduled;
    scheduled = &own;
    const int status =
        site.original ? ORIGINAL(site, ggml_backend_sched_graph_compute_async)(scheduler, graph)
                      : GG_FAILED;
    scheduled = outer;
    if (is_served(site.host))
        report(site.host, graph, &own);
    return status;
}

HOOK void ggml_backend_sched_split_graph(gg_scheduler *scheduler, gg_graph *graph) {
    const call_site site = SITE();
    if (serves(site.host))
        begin_placement(site.host, scheduler, graph);
    if (site.original)
        ORIGINAL(site, ggml_backend_sched_split_graph)(scheduler, graph);
    end_placement();
}

/* A weight of ours can do whatever an ordinary one can, since it can become one again. */
static bool cpu_supports(host *h, gg_device *cpu, const gg_tensor *node) {
    gg_tensor asked = *node, sources[GG_SOURCES];
    for (int i = 0; i < GG_SOURCES; i++) {
        if (!node->src[i] || !is_claimed(h, node->src[i]))
            continue;
        if (is_buffer_probe(h, node->src[i]))
            return i == 0 && wants_to_pack(h, cpu, node);
        sources[i] = *node->src[i];
        sources[i].buffer = NULL;
        asked.src[i] = &sources[i];
    }
    return h->gg.backend_dev_supports_op(cpu, &asked);
}

HOOK bool ggml_backend_dev_supports_op(gg_device *device, const gg_tensor *node) {
    const call_site site = SITE();
    host *h = site.host;
    note_reached(REACHED_SUPPORTS);
    if (device && serves(h)) {
        if (h->gg.backend_dev_type(device) != GG_DEVICE_CPU) {
            note_device(h, device, node);
            return !stays_on_cpu(h, node) && h->gg.backend_dev_supports_op(device, node);
        }
        if (h->reached == 0)
            try_hooks(h, h->gg.backend_dev_init(device, NULL));
        if (packs(h))
            return cpu_supports(h, device, node);
    }
    return site.original && ORIGINAL(site, ggml_backend_dev_supports_op)(device, node);
}

/* What is out of bounds goes on to ggml, which refuses it. */
static bool is_ours_to_copy(host *h, const gg_tensor *t, size_t offset, size_t size) {
    return t && size > 0 && t->data && is_claimed(h, t) && offset <= h->gg.nbytes(t) &&
           size <= h->gg.nbytes(t) - offset;
}

HOOK void ggml_backend_tensor_set(gg_tensor *t, const void *bytes, size_t offset, size_t size) {
    const call_site site = SITE();
    end_loading();
    if (is_ours_to_copy(site.host, t, offset, size))
        store_weight(site.host, t, bytes, offset, size);
    else if (site.original)
        ORIGINAL(site, ggml_backend_tensor_set)(t, bytes, offset, size);
}

HOOK void ggml_backend_tensor_get(const gg_tensor *t, void *bytes, size_t offset, size_t size) {
    const call_site site = SITE();
    if (is_ours_to_copy(site.host, t, offset, size) && is_ours(site.host, t))
        fetch_weight(site.host, t, bytes, offset, size);
    else if (site.original)
        ORIGINAL(site, ggml_backend_tensor_get)(t, bytes, offset, size);
}

HOOK void ggml_backend_buffer_free(gg_buffer *buffer) {
    const call_site site = SITE();
    if (is_served(site.host) && buffer) {
        forget_experts(buffer);
        forget_weights(buffer);
        forget_report(buffer);
        /* Also after a dry run of loading, as when llama.cpp fits a model to its devices. */
        if (site.host->gg.backend_buffer_get_usage(buffer) == GG_USAGE_WEIGHTS) {
            end_loading();
            free_idle_plans();
        }
    }
    if (site.original)
        ORIGINAL(site, ggml_backend_buffer_free)(buffer);
}
