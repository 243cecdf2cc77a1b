/* The host's threads, while they are all inside moe_team_run. Thread 0 leads, and the others serve.
 */
#ifndef MOE_RUNTIME_TEAM_H
#define MOE_RUNTIME_TEAM_H

#include <moeops/context.h>
#include <stdatomic.h>

#include "runtime/util.h"

/* Zero is a team at rest. The leader writes the plain fields, and only between meetings. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the counters have their own lines */
typedef struct moe_team {
    int32_t size;    /* 0 unless a body is running */
    moe_task_fn run; /* NULL: the body has returned */
    void *job;
    int64_t tasks;
    moe_status status;
    atomic_bool reporting; /* a thread is writing the context's message */
    _Alignas(MOE_CACHE_LINE) _Atomic int64_t next_task;
    _Alignas(MOE_CACHE_LINE) _Atomic int32_t arrived;
    _Atomic uint32_t meetings;
} moe_team;

/* For the leader: runs every task once, and returns when all are done. */
void moe_team_share(moe_team *team, int64_t tasks, moe_task_fn run, void *job);

/* For the leader: lets the others return this status. */
void moe_team_dismiss(moe_team *team, moe_status status);

/* For the others: runs tasks until they are dismissed. */
moe_status moe_team_serve(moe_team *team, int32_t worker, int32_t size);

#endif
