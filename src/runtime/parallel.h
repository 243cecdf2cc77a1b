/* The one way to use threads. */
#ifndef MOE_RUNTIME_PARALLEL_H
#define MOE_RUNTIME_PARALLEL_H

#include "runtime/context.h"

/* Runs every task once, in any order, with worker < ctx->threads. A single task runs on the calling
 * thread, as worker 0. */
void moe_parallel_for(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job);

/* The same, where task t reads memory at home t % ctx->homes. */
void moe_parallel_by_home(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job);

/* Calls `stages` on this thread. If that is worthwhile, OpenMP's threads gather once for all its
 * loops, and not for each. */
void moe_run_stages(const moe_context *ctx, bool worthwhile, void (*stages)(void *job), void *job);

/* Into how many tasks to cut `items` things that cost `cost` each (see MOE_DEFAULT_GRAIN): one for
 * small work, else a few per thread. */
int64_t moe_task_count(const moe_context *ctx, int64_t items, int64_t cost);

/* How many workers may take part in that many tasks, for sizing their scratch. */
static inline int64_t moe_worker_count(const moe_context *ctx, int64_t tasks) {
    return tasks > 1 ? ctx->threads : 1;
}

/* Whether an output of this size would flood the cache, and is better written past it. */
static inline bool moe_floods_cache(const moe_context *ctx, int64_t bytes) {
    return bytes / 128 >= ctx->grain;
}

int32_t moe_default_threads(void);

void moe_stop_threads(moe_own_threads *own);

#endif
