#include "runtime/pool.h"

#include <signal.h>

#include "runtime/scratch.h"

/* Between ops the host has other work, and no barrier waits for these threads. */
#define IDLE_NANOSECONDS 500000

static void *serve(void *data) {
    moe_pool *pool = data;
    moe_team_serve(&pool->team, ++pool->numbered, pool->wanted);
    return NULL;
}

moe_pool *moe_pool_start(int32_t threads) {
    const size_t bytes = sizeof(moe_pool) + (size_t)threads * sizeof(pthread_t);
    moe_pool *pool = moe_allocate(&moe_libc_allocator, (int64_t)bytes);
    if (!pool)
        return NULL;
    moe_team_init(&pool->team);
    pool->team.patience = moe_min(pool->team.patience, IDLE_NANOSECONDS);
    moe_team_begin(&pool->team, threads);
    pool->wanted = threads;
    pool->numbered = 0;
#ifndef _WIN32 /* The host's signals are for its own threads, but for those of a fault. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
#endif
    for (pool->started = 1; pool->started < threads; pool->started++)
        if (pthread_create(&pool->threads[pool->started], NULL, serve, pool) != 0)
            break;
#ifndef _WIN32
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
    return pool;
}

void moe_pool_stop(moe_pool *pool) {
    if (!pool)
        return;
    moe_team_end(&pool->team, MOE_OK);
    while (--pool->started > 0)
        pthread_join(pool->threads[pool->started], NULL);
    moe_team_destroy(&pool->team);
    moe_pool_abandon(pool);
}

void moe_pool_abandon(moe_pool *pool) {
    moe_release(&moe_libc_allocator, pool);
}
