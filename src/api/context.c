#include <stdio.h>
#include <stdlib.h>

#include "core/check.h"
#include "kernels/kernels.h"
#include "runtime/parallel.h"

/* A context and what it points to, in one allocation. */
typedef struct context_memory {
    moe_context context;
    moe_team team;
    moe_own_threads own;
    moe_kernels kernels;
} context_memory;

const char *moe_version(void) {
    return MOE_VERSION;
}

/* The index-th backend that this CPU can run, or NULL. */
static const moe_backend *usable_backend(int index, moe_cpu_features cpu) {
    const moe_backend *backend;
    for (int i = 0; (backend = moe_backend_at(i)); i++)
        if ((backend->needs & cpu) == backend->needs && index-- == 0)
            break;
    return backend;
}

const char *moe_backend_name(int32_t index) {
    const moe_backend *backend = index < 0 ? NULL : usable_backend(index, moe_cpu_detect());
    return backend ? backend->name : NULL;
}

static const moe_backend *choose_backend(moe_call *call, const char *name, moe_cpu_features cpu) {
    const char *source = name ? "backend" : "MOEOPS_BACKEND";
    if (!name) {
        name = getenv("MOEOPS_BACKEND");
        name = name && name[0] ? name : NULL;
    }
    const moe_backend *best = NULL, *backend;
    char names[128] = "";
    size_t used = 0;
    for (int i = 0; (backend = usable_backend(i, cpu)); i++) {
        if (name && strcmp(name, backend->name) == 0)
            return backend;
        best = backend;
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "",
                                 backend->name);
    }
    if (!name)
        return best;
    moe_record(call, MOE_ERR_UNSUPPORTED, "%s is \"%.64s\", but this machine can run: %s", source,
               name, names);
    return NULL;
}

static bool check_options(moe_call *call, const moe_context_options *options) {
    if (!moe_check_range(call, "threads", options->threads, 0, MOE_MAX_THREADS))
        return false;
    if (options->parallel_for && options->threads == 0)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "threads is 0, but parallel_for needs the number of its workers");
    if (!options->allocate != !options->release)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is NULL, but allocate and release go together",
                        options->allocate ? "release" : "allocate");
    return true;
}

static int32_t thread_count(const moe_context_options *options) {
    return options->threads > 0 ? options->threads : moe_default_threads();
}

static moe_context *create(moe_call *call, const moe_context_options *options) {
    moe_cpu_features cpu = moe_cpu_detect();
    const moe_backend *backend = choose_backend(call, options->backend, cpu);
    if (!backend)
        return NULL;
    moe_allocator allocator =
        options->allocate ? (moe_allocator){options->allocate, options->release, options->allocator}
                          : moe_libc_allocator;
    context_memory *memory = moe_allocate(&allocator, sizeof *memory);
    if (!memory) {
        moe_record(call, MOE_ERR_MEMORY, "cannot allocate %zu bytes", sizeof *memory);
        return NULL;
    }
    memset(memory, 0, sizeof *memory);
    moe_kernels_init(&memory->kernels, backend, cpu);
    moe_context *ctx = &memory->context;
    ctx->backend = backend->name;
    ctx->reference = backend == moe_backend_at(0);
    ctx->kernels = &memory->kernels;
    ctx->one_stream = cpu & MOE_CPU_ONE_STREAM;
    moe_team_init(&memory->team);
    moe_team_init(&memory->own.team);
    ctx->team = &memory->team;
    ctx->own = &memory->own;
    ctx->homes = moe_usable_homes();
    ctx->home_of = moe_current_home;
    ctx->threads = thread_count(options);
    ctx->parallel_for = options->parallel_for;
    ctx->pool = options->pool;
    ctx->grain = MOE_DEFAULT_GRAIN;
    ctx->piece_bytes = MOE_DEFAULT_PIECE_BYTES;
    ctx->allocator = allocator;
    return ctx;
}

moe_status moe_context_create(const moe_context_options *options, moe_context **ctx) {
    static const moe_context_options defaults = {0};
    moe_call call;
    moe_call_open(&call, NULL, __func__);
    options = options ? options : &defaults;
    if (ctx)
        *ctx = check_options(&call, options) ? create(&call, options) : NULL;
    else
        moe_record(&call, MOE_ERR_ARGUMENT, "ctx is NULL");
    return moe_call_end(&call);
}

void moe_context_destroy(moe_context *ctx) {
    if (!ctx)
        return;
    moe_allocator allocator = ctx->allocator;
    moe_context_trim(ctx);
    moe_team_destroy(ctx->team);
    moe_team_destroy(&ctx->own->team);
    moe_release(&allocator, ctx);
}

const char *moe_context_backend(const moe_context *ctx) {
    return ctx ? ctx->backend : "";
}

int32_t moe_context_threads(const moe_context *ctx) {
    return ctx ? ctx->threads : 0;
}

moe_status moe_context_set_threads(moe_context *ctx, int32_t threads) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, &threads)) {
        const moe_context_options options = {threads, .parallel_for = ctx->parallel_for};
        if (ctx->team->size > 0)
            moe_record(&call, MOE_ERR_ARGUMENT, "ctx is running a body, on its team's threads");
        else if (check_options(&call, &options))
            ctx->threads = thread_count(&options);
    }
    return moe_call_end(&call);
}
