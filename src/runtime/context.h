#ifndef MOE_RUNTIME_CONTEXT_H
#define MOE_RUNTIME_CONTEXT_H

#include <moeops/context.h>

#include "runtime/paging.h"
#include "runtime/pool.h"
#include "runtime/scratch.h"

#define MOE_MESSAGE_SIZE 512

/* Work worth waking another thread for, in units of roughly one byte moved. */
#define MOE_DEFAULT_GRAIN ((int64_t)128 << 10)

/* The memory that an op may use for one piece of a long batch. */
#define MOE_DEFAULT_PIECE_BYTES ((int64_t)128 << 20)

typedef struct moe_own_threads {
    moe_team team; /* of OpenMP's threads */
    moe_pool *pool;
    uint32_t forks; /* of the process, when the pool began */
} moe_own_threads;

struct moe_context {
    const char *backend;
    bool reference; /* ops run their formula in reference/, not their driver in ops/ */
    const struct moe_kernels *kernels;
    bool one_stream; /* MOE_CPU_ONE_STREAM */
    int32_t threads;
    void (*parallel_for)(void *pool, moe_task_fn run, void *job, int64_t tasks);
    void *pool;
    int64_t grain, piece_bytes; /* tests lower them, to reach every cut with small inputs */
    moe_allocator allocator;
    int32_t homes;
    int32_t (*home_of)(int32_t worker);
    /* The host's threads, and ours. They are pointers, since they change under a const context. */
    moe_team *team;
    moe_own_threads *own;
    moe_paging paging;
    moe_scratch_pool scratch;
    char message[MOE_MESSAGE_SIZE];
};

#endif
