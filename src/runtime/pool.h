/* Threads of the library's own, for where OpenMP is missing or cannot be used. */
#ifndef MOE_RUNTIME_POOL_H
#define MOE_RUNTIME_POOL_H

#include "runtime/team.h"

/* A team whose one call lasts until it is stopped. */
typedef struct moe_pool {
    moe_team team;
    int32_t wanted, started; /* Both count the leader. */
    _Atomic int32_t numbered;
    pthread_t threads[];
} moe_pool;

/* With as many of the threads as will start. NULL for want of memory. */
moe_pool *moe_pool_start(int32_t threads);

/* A forked child has a pool's memory, but not its threads. Both take NULL. */
void moe_pool_stop(moe_pool *pool);
void moe_pool_abandon(moe_pool *pool);

#endif
