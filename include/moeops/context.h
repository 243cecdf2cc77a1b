/* A context holds a backend, the threading choice, scratch memory and the last error.
 * It serves one call at a time; separate contexts are independent. Scratch grows on demand and is
 * kept, so a repeated call allocates nothing. */
#ifndef MOEOPS_CONTEXT_H
#define MOEOPS_CONTEXT_H

#include <moeops/base.h>

#define MOE_MAX_THREADS 4096

typedef struct moe_context moe_context;

typedef void (*moe_task_fn)(void *job, int64_t task, int32_t worker);

typedef struct moe_context_options {
    /* 0: OMP_NUM_THREADS, or else one for each physical core in the affinity mask, within the
     * cgroup's CPU quota. If some cannot start, calls go on with the rest. */
    int32_t threads;
    /* One of moe_backend_name(). NULL: $MOEOPS_BACKEND, else the best that can run here. */
    const char *backend;
    /* The host's pool, used instead of OpenMP: it runs every task once, in any order, then returns.
     * Needs threads > 0; worker < threads, and no two tasks run at once with the same worker. */
    void (*parallel_for)(void *pool, moe_task_fn run, void *job, int64_t tasks);
    void *pool;
    /* Both or neither; NULL: libc. They are only called on the thread that called the library. */
    void *(*allocate)(void *allocator, size_t bytes, size_t alignment);
    void (*release)(void *allocator, void *memory);
    void *allocator;
} moe_context_options;

/* options may be NULL. On failure *ctx is NULL, and moe_last_error(NULL) has the message. */
MOE_API moe_status moe_context_create(const moe_context_options *options, moe_context **ctx);

/* Does nothing for NULL. */
MOE_API void moe_context_destroy(moe_context *ctx);

MOE_API const char *moe_context_backend(const moe_context *ctx);
MOE_API int32_t moe_context_threads(const moe_context *ctx);

/* For later calls; `threads` is as in the options. It is refused inside moe_team_run. */
MOE_API moe_status moe_context_set_threads(moe_context *ctx, int32_t threads);

/* Makes sure that so many bytes of scratch are reserved. If it takes more, it lets go of what has
 * grown on demand. A call that needs no more allocates nothing; see moe_layer_scratch_bytes. On
 * failure, nothing changes. */
MOE_API moe_status moe_context_reserve(moe_context *ctx, size_t bytes);

/* Gives all scratch back, reserved or not, and ends any threads but OpenMP's. Does nothing for
 * NULL. */
MOE_API void moe_context_trim(moe_context *ctx);

/* The scratch that the context holds now. */
MOE_API size_t moe_context_scratch_bytes(const moe_context *ctx);

/* Why the context's latest call failed, or "" if it did not. For NULL: why this thread's latest
 * call without a context failed. Never NULL, and valid until the next call. */
MOE_API const char *moe_last_error(const moe_context *ctx);

/* For hosts that enter an op on all their threads at once, as ggml does. Each of the nth threads
 * calls this with its own ith. Thread 0 runs body, and the others serve the tasks of its ops, in
 * place of the context's own threads, until it returns. All return its status, and the
 * context must last until all have. Thread 0 waits for one that comes late only as the next call
 * begins. */
MOE_API moe_status moe_team_run(moe_context *ctx, int32_t ith, int32_t nth,
                                moe_status (*body)(moe_context *ctx, void *user), void *user);

/* The backends that this CPU and OS can run, from 0 ("reference") up to the best; then NULL. */
MOE_API const char *moe_backend_name(int32_t index);

#endif
