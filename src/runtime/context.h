#ifndef MOE_RUNTIME_CONTEXT_H
#define MOE_RUNTIME_CONTEXT_H

#include <moeops/context.h>

#include "runtime/scratch.h"
#include "runtime/team.h"

#define MOE_MESSAGE_SIZE 512

/* Work worth waking another thread for, in units of roughly one byte moved. */
#define MOE_DEFAULT_GRAIN ((int64_t)128 << 10)

/* The memory that an op may use for one piece of a long batch. */
#define MOE_DEFAULT_PIECE_BYTES ((int64_t)128 << 20)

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
    moe_team *team; /* by pointer, since it changes under a const context */
    moe_scratch_pool scratch;
    char message[MOE_MESSAGE_SIZE];
};

#endif
