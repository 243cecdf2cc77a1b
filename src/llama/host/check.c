/* Decides whether a ggml can be served. Until it has passed, every call is handed on untouched. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "llama/graph/step.h"
#include "llama/host/graphs.h"
#include "llama/host/hidden.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool checking;
static _Thread_local int reached;

void note_reached(int hook) {
    reached |= hook;
}

enum {
    ARENA_BYTES = 8192
};

/* The graph's pointers are followed only if they lead into its arena. */
static bool has_our_graphs(const host *h, gg_arena *arena, gg_tensor *last) {
    gg_graph *g = h->gg.new_graph_custom(arena, 4, false);
    h->gg.build_forward_expand(g, last);
    const void *const arrays[] = {g->readers, g->used, g->tensors};
    bool same =
        g->capacity == 4 && g->node_count == 2 && g->nodes == h->gg.graph_nodes(g) && g->slots < 64;
    for (int i = 0; i < 3; i++)
        same &= (uintptr_t)arrays[i] - (uintptr_t)g < ARENA_BYTES / 4;
    return same && readers_of(g, last) == 0 && readers_of(g, last->src[0]) == 1;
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
    return same && has_our_graphs(h, arena, custom);
}

static bool understands(host *h) {
    enum {
        OBJECT_BYTES = 32
    }; /* what an arena adds to each tensor */
    _Alignas(64) char memory[ARENA_BYTES] = {0};
    gg_arena *arena = NULL;
    if (h->gg.tensor_overhead() == sizeof(gg_tensor) + OBJECT_BYTES)
        arena = h->gg.init((gg_arena_options){sizeof memory, memory, false});
    const bool same = arena && has_our_layout(h, arena);
    if (arena)
        h->gg.free(arena);
    if (!same)
        say("this ggml lays its tensors out in a way that we do not know" STOCK);
    return same;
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
    const char *text = version ? version() : NULL; /* Ollama's gives NULL. */
    return text && strverscmp(text, "0.12") >= 0;
}

bool serves(host *h) {
    if (checking)
        return false;
    if (h->verdict != UNCHECKED)
        return is_served(h);
    pthread_mutex_lock(&lock);
    checking = true;
    if (h->verdict == UNCHECKED) {
        h->experts_only = is_set("MOEOPS_LLAMA_EXPERTS_ONLY");
        h->in_place = is_set("MOEOPS_LLAMA_IN_PLACE");
        if (h->missing)
            say("this ggml has no %s" STOCK, h->missing);
        else
            h->has_our_delta_rule = has_our_delta_rule(h);
        h->verdict = !h->missing && has_fast_kernels() && understands(h) ? SERVED : REFUSED;
    }
    checking = false;
    pthread_mutex_unlock(&lock);
    return is_served(h);
}

/* A build with -Bsymbolic calls itself directly, and one by clang does within each file. */
void try_hooks(host *h, gg_backend *cpu) {
    _Alignas(64) char memory[ARENA_BYTES];
    gg_arena *arena = cpu ? h->gg.init((gg_arena_options){sizeof memory, memory, false}) : NULL;
    checking = true;
    reached = HOOKS_TRIED;
    if (arena && !program_holds_ggml())
        h->gg.backend_supports_op(cpu, &h->none);
    if (arena) {
        h->gg.backend_graph_compute(cpu, h->gg.new_graph_custom(arena, 1, false));
        h->gg.free(arena);
    }
    if (cpu)
        h->gg.backend_free(cpu);
    checking = false;
    pthread_mutex_lock(&lock);
    if (h->reached == 0 && !(reached & REACHED_COMPUTE)) {
        say("this ggml was built to call itself directly" STOCK
            "; build it without -Bsymbolic or LTO");
        h->verdict = REFUSED;
    }
    if (h->reached == 0)
        h->reached = reached;
    pthread_mutex_unlock(&lock);
}
