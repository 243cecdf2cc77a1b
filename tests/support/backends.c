#include <fenv.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/kernels.h"
#include "runtime/fp_mode.h"
#include "support/support.h"

typedef struct backend {
    char name[64];
    moe_context *ctx;
    moe_kernels kernels;
} backend;

static backend backends[16];
static int backend_count;
static const char *current = "";
static int64_t live_blocks;

test_heap heap;

static void *allocate(void *allocator, size_t bytes, size_t alignment) {
    test_heap *record = allocator;
    record->latest_bytes = bytes;
    if (++record->requests == record->refused_request)
        return NULL;
    void *memory = moe_libc_allocator.allocate(NULL, bytes, alignment);
    live_blocks += memory != NULL;
    return memory ? memset(memory, 0xff, bytes) : NULL;
}

static void release(void *allocator, void *memory) {
    (void)allocator;
    live_blocks--;
    moe_release(&moe_libc_allocator, memory);
}

moe_context_options heap_options(void) {
    return (moe_context_options){.allocate = allocate, .release = release, .allocator = &heap};
}

bool same_kernels(const moe_kernels *a, const moe_kernels *b) {
    /* As bytes: moe_kernels_init clears the padding. */
    return memcmp((const char *)a, (const char *)b, sizeof *a) == 0;
}

/* Adds the backend as it is on a CPU with these features, unless that is nothing new. */
static void add_backend(const moe_backend *kind, moe_cpu_features cpu, const char *remark) {
    backend *entry = &backends[backend_count];
    moe_kernels_init(&entry->kernels, kind, cpu);
    for (const backend *other = backends; other < entry; other++)
        if (strcmp(other->ctx->backend, kind->name) == 0 &&
            same_kernels(&other->kernels, &entry->kernels))
            return;
    moe_context_options options = heap_options();
    options.backend = kind->name;
    options.threads = 2;
    assert_ok(NULL, moe_context_create(&options, &entry->ctx));
    if (remark[0])
        entry->ctx->kernels = &entry->kernels;
    snprintf(entry->name, sizeof entry->name, "%s%s", kind->name, remark);
    backend_count++;
}

static const moe_backend *find_backend(const char *name) {
    int i = 0;
    while (strcmp(moe_backend_at(i)->name, name) != 0)
        i++;
    return moe_backend_at(i);
}

void open_backends(void) {
    const char *only = getenv("MOEOPS_TEST_BACKEND"), *name;
    only = only && only[0] ? only : NULL;
    moe_cpu_features cpu = moe_cpu_detect();
    heap = (test_heap){0};
    for (int32_t i = 0; (name = moe_backend_name(i)); i++) {
        if (i > 0 && only && strcmp(name, only) != 0)
            continue;
        const moe_backend *kind = find_backend(name);
        add_backend(kind, cpu, "");
        add_backend(kind, kind->needs, " without its optional layers");
    }
    if (only && strcmp(backends[backend_count - 1].ctx->backend, only) != 0)
        fail_msg("MOEOPS_TEST_BACKEND is \"%s\", which cannot run here", only);
    heap = (test_heap){0};
}

void close_backends(void) {
    while (backend_count > 0)
        moe_context_destroy(backends[--backend_count].ctx);
    current = "";
    int64_t leaked = live_blocks;
    live_blocks = 0;
    assert_int_equal(leaked, 0);
}

moe_context *next_backend(const moe_context *previous) {
    int next = 0;
    while (previous && backends[next++].ctx != previous)
        continue;
    current = next < backend_count ? backends[next].name : "";
    return next < backend_count ? backends[next].ctx : NULL;
}

moe_context *reference_backend(void) {
    return backends[0].ctx;
}

const char *current_backend(void) {
    return current;
}

void set_unusual_fp_mode(bool on) {
    fesetenv(FE_DFL_ENV);
#if defined(__x86_64__)
    _mm_setcsr(MOE_MXCSR_DEFAULT); /* which MinGW's fesetenv leaves alone */
#endif
    if (!on)
        return;
#if defined(__x86_64__)
    _mm_setcsr(MOE_MXCSR_DEFAULT | 0x8040); /* FTZ and DAZ */
#elif defined(__aarch64__)
    moe_fp_leave(1U << 24); /* FZ */
#endif
    fesetround(FE_UPWARD);
}

bool in_unusual_fp_mode(void) {
    volatile float one = 1, small = FLT_EPSILON / 4;
    volatile float sum = one + small;
    return sum > one;
}

/* The pool has no threads: it runs the odd tasks backwards, then the even ones forwards. */
static void run_scrambled(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    const moe_context *ctx = pool;
    set_unusual_fp_mode(true);
    for (int64_t i = 0; i < tasks; i++) {
        int64_t task = i < tasks / 2 ? 2 * (tasks / 2 - i) - 1 : 2 * (i - tasks / 2);
        run(job, task, ctx->threads - 1 - (int32_t)(i % ctx->threads));
        assert_true(in_unusual_fp_mode());
    }
    set_unusual_fp_mode(false);
}

void set_schedule(moe_context *ctx, schedule plan) {
    ctx->threads = plan.threads ? plan.threads : 1;
    ctx->one_stream = plan.threads % 2; /* both ways, on any CPU */
    ctx->homes = plan.threads % 3 == 2 ? 1 + plan.threads % 5 : 1;
    ctx->parallel_for = plan.host_pool ? run_scrambled : NULL;
    ctx->pool = ctx;
    ctx->grain = 1;
    ctx->piece_bytes = plan.piece_bytes ? plan.piece_bytes : MOE_DEFAULT_PIECE_BYTES;
    moe_context_trim(ctx);
    memset(ctx->scratch.arena, 0xff, sizeof ctx->scratch.arena);
}

/* Large OpenMP teams are slow on few cores, and cut the work no differently from the pool. */
schedule random_schedule(int32_t threads) {
    schedule plan = {.threads = threads, .host_pool = threads > 4 || one_in(2)};
    plan.piece_bytes = one_in(2) ? 0 : (int64_t)1 << random_int(10, 17);
    return plan;
}
