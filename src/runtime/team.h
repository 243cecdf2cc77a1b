/* Threads that serve one leader's loops for the length of a call. The leader waits for tasks, and
 * not for threads, so one that is late or slow holds up only the task that it has. */
#ifndef MOE_RUNTIME_TEAM_H
#define MOE_RUNTIME_TEAM_H

#include <pthread.h>

#include "runtime/loop.h"

/* Where threads sleep that have spun long enough. */
typedef struct moe_gate {
    _Atomic int32_t sleepers;
    pthread_mutex_t lock;
    pthread_cond_t opened;
} moe_gate;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the counters have their own lines */
typedef struct moe_team {
    moe_loop loop;
    int32_t size;          /* the leader's: 0 between calls */
    int32_t cpus;          /* the process's */
    int64_t patience;      /* nanoseconds of spinning before sleep */
    atomic_bool reporting; /* a thread is writing the context's message */

    /* What the leader writes, and the others spin on. */
    _Alignas(MOE_CACHE_LINE) _Atomic int64_t news;
    _Atomic uint64_t
        call; /* its number in the high half, and then its size and whether it is over */
    moe_status status;

    _Alignas(MOE_CACHE_LINE) _Atomic int64_t unfinished; /* tasks */
    _Alignas(MOE_CACHE_LINE) _Atomic int64_t staying;    /* threads yet to leave the call */
    _Alignas(MOE_CACHE_LINE) moe_gate for_leader, for_servers;
    uint32_t served[MOE_MAX_THREADS]; /* the latest call that each has left */
} moe_team;

void moe_team_init(moe_team *team);
void moe_team_destroy(moe_team *team);

/* For the leader, who is worker 0. */
void moe_team_begin(moe_team *team, int32_t size);
void moe_team_share(moe_team *team, moe_tasks tasks);
void moe_team_end(moe_team *team, moe_status status);

/* For each of the others, once for each call: runs tasks until it ends, and returns its status. */
moe_status moe_team_serve(moe_team *team, int32_t worker, int32_t size);

#endif
