/* Decides whether a ggml can be served. Until it has passed, every call is handed on untouched. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "llama/graph/step.h"

#define STOCK ", so llama.cpp runs without moeops"

static _Thread_local bool checking;
static _Thread_local int reached;

void note_reached(int hook) {
    reached |= hook;
}

/* Also makes the two nodes that stand in for ggml's own. */
static bool has_our_layout(host *h, gg_arena *arena) {
    const gg_functions *gg = &h->gg;
    gg_tensor *leaf = gg->new_tensor_2d(arena, GG_I32, 3, 2);
    gg_tensor *view = gg->view_1d(arena, leaf, 2, 8);
    gg_tensor *custom =
        gg->custom_4d(arena, GG_F32, 1, 1, 1, 1, &view, 1, run_step, GG_ALL_THREADS, NULL);
    gg->set_output(custom);
    gg_custom_fn function = run_step;
    bool same = leaf->type == GG_I32 && leaf->ne[0] == 3 && leaf->ne[1] == 2 && leaf->ne[3] == 1 &&
                leaf->nb[0] == 4 && leaf->nb[1] == 12 && leaf->nb[3] == 24 && leaf->flags == 0 &&
                custom->flags == GG_FLAG_OUTPUT && view->src[0] == leaf && view->viewed == leaf &&
                view->view_offset == 8 && view->data == gg->get_data(view) &&
                view->name == gg->get_name(view) && custom->src[0] == view &&
                memcmp(custom->params, &function, sizeof function) == 0 &&
                strcmp(gg->op_name(custom->op), "CUSTOM") == 0 &&
                strcmp(gg->type_name(GG_F32), "f32") == 0 &&
                strcmp(gg->type_name(GG_I32), "i32") == 0;
    h->custom = *custom;
    h->none = *leaf;
    h->none.data = h->custom.src[0] = NULL;
    return same;
}

/* A build with clang, -Bsymbolic or -fno-semantic-interposition calls itself directly. It would
 * hand us its weights to pack, and then compute without us. */
static bool calls_the_hooks(const host *h, gg_arena *arena, gg_device *cpu) {
    gg_backend *backend = h->gg.backend_dev_init(cpu, NULL);
    if (!backend)
        return false;
    reached = 0;
    h->gg.backend_supports_op(backend, &h->none);
    h->gg.backend_graph_compute(backend, h->gg.new_graph_custom(arena, 1, false));
    h->gg.backend_free(backend);
    return reached == (REACHED_COMPUTE | REACHED_SUPPORTS);
}

static bool understands(host *h, gg_device *cpu) {
    enum {
        OBJECT_BYTES = 32
    }; /* what an arena adds to each tensor */
    _Alignas(64) char memory[8192];
    gg_arena *arena = NULL;
    if (h->gg.tensor_overhead() == sizeof(gg_tensor) + OBJECT_BYTES)
        arena = h->gg.init((gg_arena_options){sizeof memory, memory, false});
    const char *fault = NULL;
    if (!arena || !has_our_layout(h, arena))
        fault = "lays its tensors out in a way that we do not know";
    else if (!calls_the_hooks(h, arena, cpu))
        fault = "was built to call itself directly (by clang, or with -Bsymbolic)";
    if (arena)
        h->gg.free(arena);
    if (fault)
        say("this ggml %s" STOCK, fault);
    return !fault;
}

/* ggml has vector code for more CPUs than we do. */
static bool has_fast_kernels(void) {
    moe_context *ctx;
    if (moe_context_create(NULL, &ctx)) {
        say("%s" STOCK, moe_last_error(NULL));
        return false;
    }
    bool fast = getenv("MOEOPS_BACKEND") || strcmp(moe_context_backend(ctx), "portable") != 0;
    moe_context_destroy(ctx);
    if (!fast)
        say("we have no vector kernels for this CPU" STOCK);
    return fast;
}

static bool is_set(const char *variable) {
    const char *value = getenv(variable);
    return value && strcmp(value, "1") == 0;
}

/* Its first versions laid out the state, and shared out the heads, in other ways. */
static bool has_our_delta_rule(const host *h) {
    const char *(*version)(void) = (const char *(*)(void))dlsym(h->library, "ggml_version");
    return version && strverscmp(version(), "0.12") >= 0;
}

static void check(host *h, gg_device *cpu) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    checking = true;
    if (h->verdict == UNCHECKED) {
        h->experts_only = is_set("MOEOPS_LLAMA_EXPERTS_ONLY");
        h->in_place = is_set("MOEOPS_LLAMA_IN_PLACE");
        h->has_our_delta_rule = has_our_delta_rule(h);
        if (h->missing)
            say("this ggml has no %s" STOCK, h->missing);
        h->verdict = !h->missing && has_fast_kernels() && understands(h, cpu) ? SERVED : REFUSED;
    }
    checking = false;
    pthread_mutex_unlock(&lock);
}

bool serves(host *h, gg_device *device) {
    if (checking || (!h->missing && (!device || h->gg.backend_dev_type(device) != GG_DEVICE_CPU)))
        return false;
    if (h->verdict == UNCHECKED)
        check(h, device);
    return is_served(h);
}

bool serves_backend(host *h, gg_backend *backend) {
    return serves(h, h->missing ? NULL : h->gg.backend_get_device(backend));
}

/* The first object is the program. Only ggml's scheduler reads this environment variable. */
static int holds_ggml(struct dl_phdr_info *program, size_t size, void *found) {
    static const char mark[] = "GGML_SCHED_DEBUG";
    (void)size;
    for (int i = 0; i < program->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
        const void *start = (const void *)(program->dlpi_addr + segment->p_vaddr); // NOLINT
        if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
            memmem(start, segment->p_filesz, mark, sizeof mark))
            *(bool *)found = true;
    }
    return 1;
}

/* Such a program never calls a hook, so nothing else would tell its user. */
__attribute__((constructor)) static void notice_static_ggml(void) {
    bool found = false;
    dl_iterate_phdr(holds_ggml, &found);
    if (found)
        say("this program's ggml is linked statically" STOCK
            "; build it with -DBUILD_SHARED_LIBS=ON");
}
