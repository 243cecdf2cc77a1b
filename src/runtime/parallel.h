/* The one way to use threads. */
#ifndef MOE_RUNTIME_PARALLEL_H
#define MOE_RUNTIME_PARALLEL_H

#include "runtime/context.h"

/* Runs every task once, in any order, with worker < ctx->threads. A single task runs on the calling
 * thread, as worker 0. */
void moe_parallel_for(const moe_context *ctx, int64_t tasks, moe_task_fn run, void *job);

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

/* False without OpenMP and in a forked child, where only the host's pool gives threads. */
bool moe_has_own_threads(void);

#endif
